//! Logs which records each request changed, and in which revision. The controller logs the rest of the way.

use deuteron_protocol::CHANGE_LOG;
use deuteron_topology::Model;
use tokio::sync::watch;
use tracing::Level;

use crate::access::Caller;
use deuteron_store::Draft;

/// Runs `work`, and logs its changes after the commit if the change log is enabled.
pub(crate) fn record<T>(
    draft: &mut Draft,
    caller: &Caller,
    published: &watch::Receiver<Model>,
    work: impl FnOnce(&mut Draft) -> T,
) -> T {
    if !tracing::enabled!(target: CHANGE_LOG, Level::DEBUG) {
        return work(draft);
    }
    let before = draft.model.clone();
    let outcome = work(draft);
    let (after, caller, published) = (draft.model.clone(), caller.clone(), published.clone());
    draft.after_commit.push(Box::new(move || {
        let revision = published.borrow().revision().0;
        // In a task of its own, so that the next writes do not wait for the log.
        tokio::spawn(async move { log(&caller, revision, &before, &after) });
    }));
    outcome
}

fn log(caller: &Caller, revision: i64, before: &Model, after: &Model) {
    for change in after.changes_since(before) {
        tracing::debug!(
            target: CHANGE_LOG,
            request_id = caller.request_id(),
            global_request_id = caller.global_request_id(),
            revision,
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
