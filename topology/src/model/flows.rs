//! The flows that each project's records [count for](crate::budget), kept as records come and go.

use imbl::ordmap::DiffItem;

use super::Model;
use super::meter::{self, Read};
use crate::Stored;
use crate::budget::{COUNTED, Flows, Usage};

impl Model {
    pub fn flows_of(&self, project_id: &str) -> Usage {
        meter::note(Read::Flows(project_id));
        self.flows.get(project_id).copied().unwrap_or_default()
    }

    /// The projects that have more flows than in `older`. The cost follows the number that differ.
    pub fn projects_with_more_flows<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a str> {
        let sum = |usage: &Usage| usage.iter().sum::<usize>();
        older.flows.diff(&self.flows).filter_map(move |change| match change {
            DiffItem::Add(project, _) => Some(project.as_str()),
            DiffItem::Update { old, new } => (sum(new.1) > sum(old.1)).then_some(new.0.as_str()),
            DiffItem::Remove(..) => None,
        })
    }

    pub(super) fn recount_flows(&mut self, old: Option<&Stored>, new: Option<&Stored>) {
        let (old, new) = (old.and_then(charge), new.and_then(charge));
        if old == new {
            return;
        }
        if let Some((project, kind, flows)) = new {
            self.flows.entry(project.to_owned()).or_default()[kind] += flows;
        }
        if let Some((project, kind, flows)) = old {
            let usage = self.flows.entry(project.to_owned()).or_default();
            usage[kind] -= flows;
            if *usage == Usage::default() {
                self.flows.remove(project);
            }
        }
    }
}

/// Whom the record is charged to, at which index of the usage, and for how many flows.
pub(super) fn charge(record: &Stored) -> Option<(&str, usize, usize)> {
    let kind = record.reference().kind;
    let index = COUNTED.iter().position(|it| it.0 == kind)?;
    let (project, flows) = (&record.any_meta()?.project_id, Flows::of(record).counted);
    // What has no project is the server's own.
    (flows > 0 && !project.is_empty()).then_some((project.as_str(), index, flows))
}
