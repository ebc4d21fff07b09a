//! What a caller may see of a resource, for answers that are not the resource's own.

use deuteron_topology::{Id, Model, Record, RecordRef};

use super::Resource;
use super::access::linked;
use crate::access::{Caller, Decision};

pub(crate) trait Visibility {
    /// What a list with no filter would hold.
    fn listed(&self, model: &Model, caller: &Caller) -> Vec<RecordRef>;
    fn shows(&self, model: &Model, caller: &Caller, record: RecordRef, attribute: &str) -> bool;
}

impl<R: Record> Resource<R> {
    pub(super) fn candidates<'m>(&self, model: &'m Model, caller: &Caller) -> Vec<&'m R> {
        match self.accessible_links(model, caller) {
            Some(links) => linked(model, links, Id::NIL).filter_map(|id| model.get(id)).collect(),
            None => model.all().collect(),
        }
    }
}

impl<R: Record> Visibility for Resource<R> {
    fn listed(&self, model: &Model, caller: &Caller) -> Vec<RecordRef> {
        let mut records = self.candidates(model, caller);
        let readable = caller.decision(&self.rule("get"));
        records.retain(|record| {
            self.is_accessible(record, model, caller)
                && readable.allows(&self.policy_target(record, model, caller))
        });
        records.into_iter().map(|record| record.id().into()).collect()
    }

    fn shows(&self, model: &Model, caller: &Caller, record: RecordRef, attribute: &str) -> bool {
        match self.read_decision(caller, attribute) {
            Decision::Decided(answer) => answer,
            decision => {
                let record = record.id().and_then(|id| model.get(id));
                record.is_some_and(|record| decision.allows(&self.policy_target(record, model, caller)))
            }
        }
    }
}
