//! The flows that each project's records [count for](Flows), kept as records come and go.

use std::collections::BTreeMap;

use imbl::ordmap::DiffItem;

use super::Model;
use super::steps::{self, Read};
use crate::{Flows, Kind, Stored};

/// A project's counted flows, by the kind of record. A kind with none is left out.
pub type FlowUsage = BTreeMap<Kind, usize>;

impl Model {
    pub fn flows_of(&self, project_id: &str) -> FlowUsage {
        steps::note(Read::Flows(project_id));
        self.flows.get(project_id).cloned().unwrap_or_default()
    }

    /// The projects that have more flows than in `older`. The cost follows the number that differ.
    pub fn projects_with_more_flows<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a str> {
        let sum = |usage: &FlowUsage| usage.values().sum::<usize>();
        older.flows.diff(&self.flows).filter_map(move |change| match change {
            DiffItem::Add(project, _) => Some(project.as_str()),
            DiffItem::Update { old, new } => (sum(new.1) > sum(old.1)).then_some(new.0.as_str()),
            DiffItem::Remove(..) => None,
        })
    }

    pub(super) fn recount_flows(&mut self, old: Option<&Stored>, new: Option<&Stored>) {
        let (old, new) = (old.and_then(Flows::charge), new.and_then(Flows::charge));
        if old == new {
            return;
        }
        if let Some((project, kind, flows)) = new {
            *self.flows.entry(project.to_owned()).or_default().entry(kind).or_default() += flows;
        }
        if let Some((project, kind, flows)) = old {
            let usage = self.flows.entry(project.to_owned()).or_default();
            *usage.entry(kind).or_default() -= flows;
            usage.retain(|_, flows| *flows > 0);
            if usage.is_empty() {
                self.flows.remove(project);
            }
        }
    }
}
