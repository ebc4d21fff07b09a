//! Changes flows in one atomic bundle, and finds out which of them the switch refused.

use std::collections::BTreeSet;

use deuteron_openflow::{BundleOp, EncodedFlow, ErrorCode, Message};

use super::connection::{Bundle, Connection};
use super::error::SessionError;
use crate::compiler::{Item, ItemKey};

const BUNDLE: u32 = Bundle::Change as u32;

pub type Refusals = Vec<(ItemKey, ErrorCode)>;

pub fn flows(items: &[Item]) -> impl Iterator<Item = &EncodedFlow> {
    items.iter().filter_map(|item| if let Item::Flow(flow) = item { Some(flow) } else { None })
}

/// Changes the flows in one bundle, unless the switch refuses any of `add`, or of the messages sent `ahead`.
/// Where that is safe, a round trip is spared, and the rest may then have taken effect.
pub async fn commit(
    connection: &mut Connection,
    ahead: &[(u32, ItemKey)],
    remove: &[&EncodedFlow],
    add: &[&EncodedFlow],
    overwritten: &[Item],
    is_safe_in_part: bool,
) -> Result<Refusals, SessionError> {
    if ahead.is_empty() && remove.is_empty() && add.is_empty() {
        return Ok(Vec::new());
    }
    if super::staging::commit(connection, remove, add).await? {
        return Ok(Vec::new());
    }
    let control = |op| Message::BundleControl { id: BUNDLE, op };
    connection.send(&control(BundleOp::Open)).await?;
    for flow in remove {
        connection.put(|xid, out| flow.put_delete(xid, Some(BUNDLE), out)).await?;
    }
    let first_add = connection.next_xid();
    for flow in add {
        connection.put(|xid, out| flow.put_add(xid, Some(BUNDLE), out)).await?;
    }
    let sent = |xid: u32| match xid.checked_sub(first_add) {
        Some(index) => add.get(index as usize).map(|flow| ItemKey::Flow(flow.key())),
        None => ahead.binary_search_by_key(&xid, |it| it.0).ok().map(|index| ahead[index].1.clone()),
    };
    // A switch skips a flow that it refuses on arrival, and would commit the rest.
    if !is_safe_in_part {
        connection.call(&Message::BarrierRequest).await?;
    }
    let refusals = take_refusals(connection, sent)?;
    if !refusals.is_empty() {
        return connection.call(&control(BundleOp::Discard)).await.map(|_| refusals);
    }
    let outcome = connection.call(&control(BundleOp::Commit)).await;
    let mut refusals = take_refusals(connection, sent)?;
    match (outcome, refusals.first().cloned()) {
        (Ok(_), _) => {}
        // It names only the first flow that found no room. Each later one would take a bundle to find out.
        (Err(SessionError::Refused(_)), Some((ItemKey::Flow(first), code @ ErrorCode::TABLE_FULL))) => {
            let held: BTreeSet<_> = flows(overwritten).map(EncodedFlow::key).collect();
            let later = add.iter().map(|flow| flow.key()).skip_while(|key| *key != first);
            let new = later.filter(|key| key.table() == first.table() && !held.contains(key));
            refusals.extend(new.map(|key| (ItemKey::Flow(key), code)));
        }
        (Err(SessionError::Refused(_)), Some(_)) => {}
        (Err(error), _) => return Err(error),
    }
    Ok(refusals)
}

fn take_refusals(
    connection: &mut Connection,
    sent: impl Fn(u32) -> Option<ItemKey>,
) -> Result<Refusals, SessionError> {
    let mut refusals = Vec::new();
    for (xid, code) in connection.take_errors() {
        // After an error about the bundle itself, such as its timing out, part of it may be lost.
        if code.is_about_bundle() || code == ErrorCode::IS_SLAVE {
            return Err(SessionError::Refused(code));
        }
        match sent(xid) {
            Some(key) => refusals.push((key, code)),
            // A match that cannot be deleted was never added.
            None => tracing::warn!("the switch refused a deletion or a flush: {code}"),
        }
    }
    Ok(refusals)
}
