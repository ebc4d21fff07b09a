//! The stored authority, its rotation, and how far each node has followed. No I/O.
//!
//! During a rotation the next authority signs nodes' certificates, and the current one signs servers'. Both
//! are trusted, so a node that was switched off can still connect and learn of the change.

use std::collections::BTreeSet;
use std::fmt;

use deuteron_tls::{Certificate, JoinToken};
use deuteron_topology::{Enrolment, Id, Kind, KindInfo, Model, Node, Record};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issuer {
    /// Its own, then its issuers'.
    pub certificate: String,
    /// `None` when it is in the operator's file.
    pub key: Option<String>,
}

impl Issuer {
    pub fn fingerprint(&self) -> String {
        Certificate::fingerprint(&self.certificate)
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Issuer").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAuthority {
    #[serde(flatten)]
    pub current: Issuer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Issuer>,
    /// The URLs of the servers that have the next one's files.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ready_servers: BTreeSet<String>,
    /// Fingerprints, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
}

impl Record for StoredAuthority {
    const KIND: Kind = &KindInfo::of::<Self>(190, "node_authority");

    fn id(&self) -> Id<Self> {
        Id::derived("node_authority", "")
    }
}

impl StoredAuthority {
    pub fn new(current: Issuer) -> Self {
        Self { current, next: None, ready_servers: BTreeSet::new(), retired: Vec::new() }
    }

    pub fn of(model: &Model) -> Option<&Self> {
        model.all().next()
    }

    fn issuers(&self) -> impl Iterator<Item = &Issuer> {
        [&self.current].into_iter().chain(&self.next)
    }

    /// The fingerprints of every authority that the cloud has had.
    pub fn fingerprints(&self) -> BTreeSet<String> {
        self.issuers().map(Issuer::fingerprint).chain(self.retired.iter().cloned()).collect()
    }

    /// Rises with each step of each rotation.
    pub fn generation(&self) -> usize {
        2 * self.retired.len() + usize::from(self.next.is_some())
    }

    /// What nodes should trust.
    pub fn bundle(&self) -> String {
        self.issuers().map(|issuer| format!("{}\n", issuer.certificate.trim())).collect()
    }

    /// `None` unless a rotation is under way.
    pub fn after_retirement(&self) -> Option<Self> {
        let retired = self.retired.iter().cloned().chain([self.current.fingerprint()]).collect();
        Some(Self { retired, ..Self::new(self.next.clone()?) })
    }
}

/// Records that a node trusts the right authorities, and has a certificate from the newest. It is separate
/// from the [`Enrolment`], because a change to that makes the server check every connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeTrust {
    host: String,
    /// A digest of the bundle and the node's key, so the record lapses when either changes.
    digest: String,
}

impl Record for NodeTrust {
    const KIND: Kind = &KindInfo::of::<Self>(192, "node_trust");

    fn id(&self) -> Id<Self> {
        Id::new(Node::id_of(&self.host).uuid())
    }
}

impl NodeTrust {
    /// The record that `host` should have, if it does not have it yet.
    pub fn missing(model: &Model, host: &str) -> Option<Self> {
        let authority = StoredAuthority::of(model).filter(|authority| authority.generation() > 0)?;
        let key = model.get(Enrolment::id_of(host))?.key.as_ref()?;
        let wanted = Self { host: host.into(), digest: JoinToken::digest_of(&(authority.bundle() + key)) };
        (model.get(wanted.id()) != Some(&wanted)).then_some(wanted)
    }
}

pub(crate) fn is_behind(model: &Model, host: &str) -> bool {
    NodeTrust::missing(model, host).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_that_was_never_rotated_is_stored_as_the_first_release_stored_it() {
        let released = r#"{"certificate":"c","key":"k"}"#;
        let read: StoredAuthority = serde_json::from_str(released).unwrap();
        assert_eq!((read.generation(), serde_json::to_string(&read).unwrap()), (0, released.into()));
    }
}
