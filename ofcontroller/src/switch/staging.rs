//! Sends the flows of a large change ahead, into a bundle that stays open while small ones pass it.
//!
//! That bundle is committed only in the place of one that would have had the very same effect.

use std::mem;

use deuteron_openflow::{BundleOp, EncodedFlow, Message};
use deuteron_topology::FastMap;

use super::SessionError;
use super::connection::{Bundle, Connection, Staged};

const BUNDLE: u32 = Bundle::Staged as u32;

/// What a bundle does to one match.
#[derive(Clone)]
pub enum FlowEdit {
    Remove(EncodedFlow),
    Add(EncodedFlow),
}

/// Waits until the switch has read them, so that they never pile up ahead of anything else. If it
/// refuses any, nothing stays staged, and this says so.
pub async fn add(connection: &mut Connection, edits: &[FlowEdit]) -> Result<bool, SessionError> {
    connection.begin();
    let mut staged = mem::take(&mut connection.staged);
    if staged.is_empty() {
        connection.send(&Message::BundleControl { id: BUNDLE, op: BundleOp::Open }).await?;
    }
    staged.extend(edits.iter().map(|edit| match edit {
        FlowEdit::Remove(flow) => (flow.key(), None),
        FlowEdit::Add(flow) => (flow.key(), Some(flow.clone())),
    }));
    let is_taken = send(connection, edits).await?;
    match is_taken {
        true => connection.staged = staged,
        false => drop(end(connection, BundleOp::Discard).await?),
    }
    Ok(is_taken)
}

pub async fn discard(connection: &mut Connection) -> Result<(), SessionError> {
    if !mem::take(&mut connection.staged).is_empty() {
        end(connection, BundleOp::Discard).await?;
    }
    Ok(())
}

/// Makes all these changes at once by way of the open bundle, or else none, and says which.
pub async fn commit(
    connection: &mut Connection,
    remove: &[&EncodedFlow],
    add: &[&EncodedFlow],
) -> Result<bool, SessionError> {
    let Some(rest) = rest(&connection.staged, remove, add) else { return Ok(false) };
    connection.staged = Staged::default();
    // The caller deals with errors in what it has sent, and will meet these flows' own again.
    connection.call(&Message::BarrierRequest).await?;
    let earlier = connection.take_errors();
    let is_taken = earlier.is_empty() && send(connection, &rest).await?;
    let has_ended = end(connection, if is_taken { BundleOp::Commit } else { BundleOp::Discard }).await?;
    connection.set_errors(earlier);
    tracing::debug!(rest = rest.len(), is_taken, has_ended, "ended a bundle that was sent ahead");
    Ok(is_taken && has_ended)
}

/// What `staged` lacks of these changes. `None` if it is empty, or touches a match that they do not.
fn rest(staged: &Staged, remove: &[&EncodedFlow], add: &[&EncodedFlow]) -> Option<Vec<FlowEdit>> {
    if staged.is_empty() || remove.len() + add.len() < staged.len() {
        return None;
    }
    // As in a bundle, adding a flow outweighs removing it.
    let removed = remove.iter().map(|&flow| (flow.key(), (flow, false)));
    let wanted: FastMap<_, _> = removed.chain(add.iter().map(|&flow| (flow.key(), (flow, true)))).collect();
    let (mut rest, mut covered) = (Vec::new(), 0);
    for (key, &(flow, is_added)) in &wanted {
        let sent = staged.get(key);
        covered += usize::from(sent.is_some());
        if sent.map(Option::as_ref) != Some(is_added.then_some(flow)) {
            rest.push(if is_added { FlowEdit::Add(flow.clone()) } else { FlowEdit::Remove(flow.clone()) });
        }
    }
    // Removals first, for a table that is nearly full.
    rest.sort_by_key(|edit| matches!(edit, FlowEdit::Add(_)));
    (covered == staged.len()).then_some(rest)
}

/// Says whether the switch took them all.
async fn send(connection: &mut Connection, edits: &[FlowEdit]) -> Result<bool, SessionError> {
    for edit in edits {
        match edit {
            FlowEdit::Remove(flow) => {
                connection.put(|xid, out| flow.put_delete(xid, Some(BUNDLE), out)).await?
            }
            FlowEdit::Add(flow) => connection.put(|xid, out| flow.put_add(xid, Some(BUNDLE), out)).await?,
        };
    }
    connection.call(&Message::BarrierRequest).await?;
    Ok(connection.take_errors().is_empty())
}

async fn end(connection: &mut Connection, op: BundleOp) -> Result<bool, SessionError> {
    match connection.call(&Message::BundleControl { id: BUNDLE, op }).await {
        Ok(_) => Ok(true),
        Err(SessionError::Refused(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use deuteron_openflow::{Flow, FlowKey, Match};

    use super::*;

    /// Each of three matches is left alone, removed, or given one of two flows.
    fn edits(number: u32) -> Vec<FlowEdit> {
        let edit = |place: u32| {
            let choice = number >> (2 * place) & 3;
            let flow = Flow { cookie: choice.into(), ..Flow::new(0, place as u16, Match::default()) };
            let flow = flow.encode().unwrap();
            (choice > 0).then(|| if choice == 1 { FlowEdit::Remove(flow) } else { FlowEdit::Add(flow) })
        };
        (0..3).filter_map(edit).collect()
    }

    fn effect(edits: &[FlowEdit]) -> BTreeMap<FlowKey, Option<EncodedFlow>> {
        let effect = |edit: &FlowEdit| match edit {
            FlowEdit::Remove(flow) => (flow.key(), None),
            FlowEdit::Add(flow) => (flow.key(), Some(flow.clone())),
        };
        edits.iter().map(effect).collect()
    }

    #[test]
    fn an_open_bundle_is_used_exactly_when_it_can_be_given_the_wanted_effect() {
        for (staged, wanted) in (1..64).flat_map(|a| (0..64).map(move |b| (edits(a), edits(b)))) {
            let (mut remove, mut add) = (Vec::new(), Vec::new());
            for edit in &wanted {
                match edit {
                    FlowEdit::Remove(flow) => remove.push(flow),
                    FlowEdit::Add(flow) => add.push(flow),
                }
            }
            let rest = rest(&effect(&staged).into_iter().collect(), &remove, &add);
            let is_usable = effect(&staged).keys().all(|key| effect(&wanted).contains_key(key));
            assert_eq!(rest.map(|rest| effect(&[staged, rest].concat())), is_usable.then(|| effect(&wanted)));
        }
    }
}
