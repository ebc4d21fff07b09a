//! Which commits lie behind the edits that a switch is sent.
//!
//! The controller skips ahead over revisions, and a session over targets, so one bundle answers for
//! a range of revisions.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use deuteron_protocol::{CHANGE_LOG, DatapathId, NodeReport};
use deuteron_topology::Model;
use tracing::Level;

use crate::compiler::{Cookie, Edits, Item};

const FLOW_LOG: &str = "deuteron::flows";
/// Of one bundle.
const MAX_FLOWS_LOGGED: usize = 1000;

/// One compilation.
pub struct Compilation {
    pub before: Model,
    pub after: Model,
    pub reports: Model,
}

impl Compilation {
    fn has_commits(&self) -> bool {
        self.before.revision().0 != self.after.revision().0
    }
}

/// Of the steps that have changed a bridge's target since its session last took one.
pub struct Cause {
    /// The first that has commits, if any has.
    first: Arc<Compilation>,
    last: Arc<Compilation>,
}

/// Use it only with the target locked, so that the two stay together.
#[derive(Clone, Default)]
pub struct Causes(Arc<Mutex<Option<Cause>>>);

impl Causes {
    pub fn add(&self, step: &Arc<Compilation>) {
        let mut cause = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let first = cause.take().map(|cause| cause.first).filter(|first| first.has_commits());
        *cause = Some(Cause { first: first.unwrap_or_else(|| step.clone()), last: step.clone() });
    }

    pub fn take(&self) -> Option<Cause> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Cause {
    /// The model that the target's program came from.
    pub fn model(&self) -> Model {
        self.last.after.clone()
    }

    /// A switch that has just connected is sent all that it lacks, whichever commit asked for it.
    pub fn of_connection(self) -> Self {
        let Compilation { after, reports, .. } = &*self.last;
        let step =
            Arc::new(Compilation { before: after.clone(), after: after.clone(), reports: reports.clone() });
        Self { first: step.clone(), last: step }
    }

    /// The oldest commit's number and age. `None` when no commit is the cause, but something on the node.
    pub fn oldest_commit(&self) -> Option<(i64, Duration)> {
        let before = self.first.has_commits().then_some(&self.first.before.edition)?;
        Some((before.revision.0 + 1, before.superseded_at()?.elapsed()))
    }

    pub fn log(&self, datapath: DatapathId, edits: &Edits) {
        let logs_flows = tracing::enabled!(target: FLOW_LOG, Level::DEBUG);
        if !logs_flows && !tracing::enabled!(target: CHANGE_LOG, Level::DEBUG) {
            return;
        }
        let (before, Compilation { after, reports, .. }) = (&self.first.before, &*self.last);
        let names = reports.referrers::<NodeReport>(datapath).find_map(|report| {
            let bridge = report.bridges.iter().find(|bridge| bridge.datapath_id == datapath)?;
            Some((report.host.as_str(), bridge.name.as_str()))
        });
        let (node, bridge) = names.unzip();
        let ((first_revision, age), revision) = (self.oldest_commit().unzip(), after.revision().0);
        tracing::debug!(
            target: CHANGE_LOG,
            node,
            bridge,
            first_revision,
            revision,
            added = edits.add.len(),
            removed = edits.remove.len(),
            microseconds = age.map(|age| age.as_micros() as u64),
            "installed"
        );
        if !logs_flows {
            return;
        }
        let removed = edits.remove.iter().map(|item| ("removed", item, [before, after]));
        let added = edits.add.iter().map(|item| ("added", item, [after, before]));
        for (change, item, models) in removed.chain(added).take(MAX_FLOWS_LOGGED) {
            let cookie = if let Item::Flow(flow) = item { Some(Cookie(flow.cookie())) } else { None };
            let record =
                models.into_iter().find_map(|model| cookie?.record(model)).map(tracing::field::display);
            tracing::debug!(target: FLOW_LOG, node, bridge, first_revision, revision, record, flow = %item, "{change}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn skipped_steps_leave_the_oldest_commit_and_the_newest_revision() {
        let mut models = vec![Model::default()];
        for number in 1..=9 {
            let mut model = Model::default();
            model.edition = models[models.len() - 1]
                .edition
                .supersede(deuteron_topology::Revision(number), Instant::now());
            models.push(model);
        }
        let causes = Causes::default();
        let range = |steps: &[(usize, usize)]| {
            for &(before, after) in steps {
                let (before, after) = (models[before].clone(), models[after].clone());
                causes.add(&Arc::new(Compilation { before, after, reports: Model::default() }));
            }
            let cause = causes.take().unwrap();
            (cause.oldest_commit().map(|(number, _)| number), cause.last.after.revision().0)
        };
        assert_eq!(range(&[(1, 1)]), (None, 1));
        assert_eq!(range(&[(1, 1), (3, 5), (6, 7), (8, 8)]), (Some(4), 8));
        assert_eq!(range(&[(8, 9)]), (Some(9), 9));
    }
}
