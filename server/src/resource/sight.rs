//! What a caller may see of a resource, for answers that are not the resource's own.

use deuteron_topology::{Id, Model, Record, RecordRef};

use super::Resource;
use super::reach::linked;
use crate::access::{Caller, Verdict};

pub(crate) trait Visibility {
    /// What a list with no filter would hold.
    fn listed(&self, model: &Model, caller: &Caller) -> Vec<RecordRef>;
    fn shows(&self, model: &Model, caller: &Caller, record: RecordRef, attribute: &str) -> bool;
}

impl<R: Record> Resource<R> {
    pub(super) fn candidates<'m>(&self, model: &'m Model, caller: &Caller) -> Vec<&'m R> {
        match self.links_in_reach(model, caller) {
            Some(links) => linked(model, links, Id::NIL).filter_map(|id| model.get(id)).collect(),
            None => model.all().collect(),
        }
    }
}

impl<R: Record> Visibility for Resource<R> {
    fn listed(&self, model: &Model, caller: &Caller) -> Vec<RecordRef> {
        let mut records = self.candidates(model, caller);
        let readable = caller.verdict(&self.rule("get"));
        records.retain(|record| {
            self.is_in_reach(record, model, caller) && readable.allows(&self.subject(record, model, caller))
        });
        records.into_iter().map(|record| record.id().into()).collect()
    }

    fn shows(&self, model: &Model, caller: &Caller, record: RecordRef, attribute: &str) -> bool {
        match self.sight_of(caller, attribute) {
            Verdict::Settled(answer) => answer,
            verdict => {
                let record = record.id().and_then(|id| model.get(id));
                record.is_some_and(|record| verdict.allows(&self.subject(record, model, caller)))
            }
        }
    }
}
