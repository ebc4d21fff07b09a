//! Logs which records each request changed, and in which revision. The controller logs the rest of the way.

use deuteron_topology::{CHANGE_LOG, Model};
use tracing::Level;

use crate::access::Caller;
use crate::store::Draft;

/// Runs `work`. With that log off, it does nothing else.
pub(crate) fn logging<T>(draft: &mut Draft, caller: Caller, work: impl FnOnce(&mut Draft, Caller) -> T) -> T {
    if !tracing::enabled!(target: CHANGE_LOG, Level::DEBUG) {
        return work(draft, caller);
    }
    let before = draft.model.clone();
    let outcome = work(draft, caller.clone());
    let after = draft.model.clone();
    // In a task of its own, so that the next writes do not wait for the log.
    draft.after_commit.push(Box::new(|| drop(tokio::spawn(async move { log(&caller, &before, &after) }))));
    outcome
}

fn log(caller: &Caller, before: &Model, after: &Model) {
    for change in after.changes_since(before) {
        tracing::debug!(
            target: CHANGE_LOG,
            request_id = caller.request_id(),
            global_request_id = caller.global_request_id(),
            // A draft starts from the head, which stays locked until its commit.
            revision = before.revision().0 + 1,
            record = %change.record,
            change = match (change.before, change.after) {
                (None, _) => "created",
                (_, None) => "deleted",
                _ => "updated",
            },
            "committed"
        );
    }
}
