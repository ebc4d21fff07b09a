//! The stored half of a join token, and the rules for using one.

use deuteron_topology::{Enrolment, Id, Kind, KindInfo, Model, Record};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredToken {
    /// The digest of the token's secret.
    pub digest: String,
    /// A token that names a host works once, even if that host has joined before. One that names none works for
    /// any number of new hosts.
    pub host: Option<String>,
    pub expires_at: Timestamp,
    pub is_spent: bool,
}

impl Record for StoredToken {
    const KIND: Kind = &KindInfo::of::<Self>(191, "join_token");

    fn id(&self) -> Id<Self> {
        Id::derived("join_token", &self.digest)
    }
}

/// Why a valid token does not let a host join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    #[error("The token is for another host")]
    OtherHost,
    #[error("The token has been used")]
    Spent,
    #[error("That name has joined before, and needs a token of its own")]
    JoinedBefore,
}

impl StoredToken {
    /// The token with this digest, unless it has expired.
    pub fn find<'m>(model: &'m Model, digest: &str, now: Timestamp) -> Option<&'m Self> {
        let token = model.get(Id::<Self>::derived("join_token", digest));
        token.filter(|token| token.digest == digest && now < token.expires_at)
    }

    /// Whether `host` must be enrolled with `key`. It need not be if it has that key already, as when a node
    /// repeats a request whose answer was lost.
    pub fn needs_enrolment(&self, model: &Model, host: &str, key: &str) -> Result<bool, JoinError> {
        match (&self.host, model.get(Enrolment::id_of(host))) {
            (Some(named), _) if named != host => Err(JoinError::OtherHost),
            (_, Some(enrolled)) if enrolled.key.as_deref() == Some(key) => Ok(false),
            (Some(_), _) if self.is_spent => Err(JoinError::Spent),
            (None, Some(_)) => Err(JoinError::JoinedBefore),
            (Some(_), _) | (None, None) => Ok(true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unspent_token_for_that_host_replaces_its_key() {
        let (mut model, now) = (Model::default(), Timestamp::UNIX_EPOCH);
        model.put(Enrolment { host: "old".into(), key: Some("first".into()), since: now }).unwrap();
        for (named, is_spent, host, key, wanted) in [
            (None, false, "new", "second", Ok(true)),
            (None, false, "old", "second", Err(JoinError::JoinedBefore)),
            (Some("old"), false, "old", "second", Ok(true)),
            (Some("old"), false, "new", "second", Err(JoinError::OtherHost)),
            (Some("old"), true, "old", "second", Err(JoinError::Spent)),
            (Some("old"), true, "old", "first", Ok(false)),
        ] {
            let token =
                StoredToken { digest: String::new(), host: named.map(Into::into), expires_at: now, is_spent };
            assert_eq!(token.needs_enrolment(&model, host, key), wanted, "{named:?} {host} {key}");
        }
    }
}
