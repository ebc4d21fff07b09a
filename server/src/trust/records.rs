//! What all servers share of the tokens and the enrolments. No collection shows these records.

use deuteron_topology::{Enrolment, Id, Kind, KindInfo, Model, Node, Record};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::authority::{NodeTrust, StoredAuthority};
use crate::error::{ApiError, Result};
use crate::resource::{Registry, Transaction};

const MAX_TOKENS: usize = 10_000;

pub(crate) fn register(registry: &mut Registry) {
    registry.store::<StoredAuthority>();
    registry.store::<NodeTrust>();
    registry.store::<Token>();
    registry.store::<Enrolment>();
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Token {
    pub digest: String,
    /// With it the token works once, whatever the name's past. Without, for any number of new names.
    pub host: Option<String>,
    pub expires_at: Timestamp,
    pub is_spent: bool,
}

impl Record for Token {
    const KIND: Kind = &KindInfo::of::<Self>(191, "join_token");

    fn id(&self) -> Id<Self> {
        Id::derived("join_token", &self.digest)
    }
}

impl Token {
    pub fn store(self, tx: &mut Transaction) -> Result<()> {
        let now = Timestamp::now();
        Self::withdraw(tx, |token| token.expires_at <= now);
        if tx.model().all::<Self>().count() >= MAX_TOKENS {
            let message = format_args!("{MAX_TOKENS} tokens are outstanding. Wait for some to expire.");
            return Err(ApiError::conflict("OverQuota", message));
        }
        tx.put(self)
    }

    pub fn find<'m>(model: &'m Model, digest: &str) -> Result<&'m Self> {
        let token = model.get(Id::<Self>::derived("join_token", digest));
        token.filter(|token| token.digest == digest && Timestamp::now() < token.expires_at).ok_or_else(|| {
            ApiError::forbidden("The token is unknown, expired or withdrawn. Run `deuteron node token`.")
        })
    }

    pub fn withdraw(tx: &mut Transaction, is_over: impl Fn(&Self) -> bool) {
        let over: Vec<_> = tx.model().all().filter(|&token| is_over(token)).map(Self::id).collect();
        over.into_iter().for_each(|token| tx.remove(token));
    }
}

pub(super) fn enrol(tx: &mut Transaction, digest: &str, host: String, key: String) -> Result<()> {
    let token = Token::find(tx.model(), digest)?.clone();
    let refuse = |reason: &str| {
        Err(ApiError::forbidden(format_args!("{reason}. Run `deuteron node token --host {host}`.")))
    };
    match (&token.host, tx.model().get(Enrolment::id_of(&host))) {
        (Some(named), _) if *named != host => return refuse("The token is for another host"),
        // The first answer may have been lost.
        (_, Some(enrolled)) if enrolled.key.as_ref() == Some(&key) => return Ok(()),
        (Some(_), _) if token.is_spent => return refuse("The token has been used"),
        (Some(_), _) => tx.put(Token { is_spent: true, ..token })?,
        (None, Some(_)) => return refuse("That name has joined before, and needs a token of its own"),
        (None, None) => {}
    }
    set_key(tx, host, Some(key))
}

/// Withdraws every token that the node may hold, too: with one, it could come back under another name.
pub(super) fn revoke(tx: &mut Transaction, host: String) -> Result<()> {
    if tx.model().get(Enrolment::id_of(&host)).is_none() && tx.model().get(Node::id_of(&host)).is_none() {
        return Err(ApiError::not_found("NodeNotFound", format_args!("No node is named {host}.")));
    }
    Token::withdraw(tx, |token| token.host.as_ref().is_none_or(|named| *named == host));
    set_key(tx, host, None)
}

/// A restore keeps the later of two enrolments, so their times rise whatever the servers' clocks say.
fn set_key(tx: &mut Transaction, host: String, key: Option<String>) -> Result<()> {
    let former = tx.model().get(Enrolment::id_of(&host));
    let least = former.and_then(|former| former.since.checked_add(SignedDuration::from_nanos(1)).ok());
    tx.put(Enrolment { host, key, since: Timestamp::now().max(least.unwrap_or_default()) })
}
