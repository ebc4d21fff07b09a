//! Writes join tokens and enrolments. No collection of the API shows these records.

use deuteron_protocol::StoredToken;
use deuteron_topology::{Enrolment, Model, Node, Record};
use jiff::{SignedDuration, Timestamp};

use super::authority::{NodeTrust, StoredAuthority};
use crate::error::{ApiError, Result};
use crate::resource::{Registry, Transaction};

const MAX_TOKENS: usize = 10_000;

pub(crate) fn register(registry: &mut Registry) {
    registry.store::<StoredAuthority>();
    registry.store::<NodeTrust>();
    registry.store::<StoredToken>();
    registry.store::<Enrolment>();
}

pub(super) fn store_token(tx: &mut Transaction, token: StoredToken) -> Result<()> {
    let now = Timestamp::now();
    withdraw_tokens(tx, |token| token.expires_at <= now);
    if tx.model().all::<StoredToken>().count() >= MAX_TOKENS {
        let message = format_args!("{MAX_TOKENS} tokens are outstanding. Wait for some to expire.");
        return Err(ApiError::conflict("OverQuota", message));
    }
    tx.put(token)
}

pub(super) fn find_token<'m>(model: &'m Model, digest: &str) -> Result<&'m StoredToken> {
    StoredToken::find(model, digest, Timestamp::now()).ok_or_else(|| {
        ApiError::forbidden("The token is unknown, expired or withdrawn. Run `deuteron node token`.")
    })
}

pub(super) fn withdraw_tokens(tx: &mut Transaction, matches: impl Fn(&StoredToken) -> bool) {
    let ids: Vec<_> = tx.model().all().filter(|&token| matches(token)).map(StoredToken::id).collect();
    ids.into_iter().for_each(|token| tx.remove(token));
}

pub(super) fn enrol(tx: &mut Transaction, digest: &str, host: String, key: String) -> Result<()> {
    let token = find_token(tx.model(), digest)?.clone();
    let refuse =
        |reason| ApiError::forbidden(format_args!("{reason}. Run `deuteron node token --host {host}`."));
    if !token.needs_enrolment(tx.model(), &host, &key).map_err(refuse)? {
        return Ok(());
    }
    if token.host.is_some() {
        tx.put(StoredToken { is_spent: true, ..token })?;
    }
    set_key(tx, host, Some(key))
}

/// Withdraws every token that the node may hold, too: with one, it could come back under another name.
pub(super) fn revoke(tx: &mut Transaction, host: String) -> Result<()> {
    if tx.model().get(Enrolment::id_of(&host)).is_none() && tx.model().get(Node::id_of(&host)).is_none() {
        return Err(ApiError::not_found("NodeNotFound", format_args!("No node is named {host}.")));
    }
    withdraw_tokens(tx, |token| token.host.as_ref().is_none_or(|named| *named == host));
    set_key(tx, host, None)
}

/// A restore keeps the later of two enrolments, so their times rise whatever the servers' clocks say.
fn set_key(tx: &mut Transaction, host: String, key: Option<String>) -> Result<()> {
    let former = tx.model().get(Enrolment::id_of(&host));
    let least = former.and_then(|former| former.since.checked_add(SignedDuration::from_nanos(1)).ok());
    tx.put(Enrolment { host, key, since: Timestamp::now().max(least.unwrap_or_default()) })
}
