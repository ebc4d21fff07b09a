//! The quota on flows, which bounds what a project can put on any one node.

use std::cmp::Reverse;

use deuteron_topology::Model;

use super::{Limits, fits};
use crate::ApiError;
use crate::resource::Registry;

pub(super) const FLOWS: &str = "flow";

pub(super) fn used(model: &Model, project: &str) -> usize {
    model.flows_of(project).values().sum()
}

/// Only growth is refused, so a project that is over its quota can still make other changes.
pub(super) fn register(registry: &mut Registry, limits: Limits) {
    registry.at_end_of_write(move |tx, before| {
        // The server's own writes are for many projects at once, and one's quota must not fail them all.
        if tx.is_importing() || tx.caller().is_system() {
            return Ok(());
        }
        let model = tx.model();
        for project in model.projects_with_more_flows(before) {
            let limit = limits.of(model, project, FLOWS);
            if !fits(used(model, project), limit) {
                return Err(refusal(model, project, limit));
            }
        }
        Ok(())
    });
}

fn refusal(model: &Model, project: &str, limit: i32) -> ApiError {
    let mut uses = Vec::from_iter(model.flows_of(project));
    uses.sort_by_key(|&(_, flows)| Reverse(flows));
    let uses = Vec::from_iter(
        uses.into_iter().filter_map(|(kind, flows)| Some(format!("{flows} for {}", kind.counted_flows?))),
    );
    // Clients look for the first sentence.
    let message = format!(
        "Quota exceeded for resources: ['{FLOWS}']. The project could then need {} flows on a node, and the \
         limit is {limit}: {}. Remove some of these, or ask an admin to raise the quota.",
        used(model, project),
        uses.join("; "),
    );
    ApiError::conflict("OverQuota", message)
}
