//! Work on a parent record that runs once, however many of its children a write changes.

use std::any::TypeId;
use std::collections::{HashMap, VecDeque};

use deuteron_topology::{Id, Link, Record};
use uuid::Uuid;

use super::{Result, Transaction};

type Key = (Link, TypeId);
type Work = Box<dyn FnOnce(&mut Transaction, Vec<Uuid>) -> Result<()>>;

#[derive(Default)]
pub(super) struct Deferred {
    order: VecDeque<(Key, Work)>,
    parts: HashMap<Key, Vec<Uuid>>,
}

impl Transaction<'_> {
    /// Runs `work` before the write's answer is made, once for all the calls from this place that name
    /// `whole`, which may be gone by then. An import runs it at once, to know which record it refuses.
    pub fn defer<W: Record>(
        &mut self,
        whole: Id<W>,
        work: impl FnOnce(&mut Transaction, Id<W>) -> Result<()> + 'static,
    ) -> Result<()> {
        self.defer_with(whole, whole, move |tx, _| work(tx, whole))
    }

    /// As [`defer`](Self::defer). `work` gets the `part` of each call, in order.
    pub fn defer_with<W: Record, P: Record, F>(&mut self, whole: Id<W>, part: Id<P>, work: F) -> Result<()>
    where
        F: FnOnce(&mut Transaction, Vec<Id<P>>) -> Result<()> + 'static,
    {
        if self.is_importing() {
            return work(self, vec![part]);
        }
        let (key, Deferred { order, parts }) = ((whole.into(), TypeId::of::<F>()), &mut self.deferred);
        let parts = parts.entry(key).or_default();
        if parts.is_empty() {
            order.push_back((key, Box::new(|tx, parts| work(tx, parts.into_iter().map(Id::new).collect()))));
        }
        parts.push(part.uuid());
        Ok(())
    }

    pub(in crate::resource) fn run_deferred(&mut self) -> Result<()> {
        while let Some((key, work)) = self.deferred.order.pop_front() {
            let parts = self.deferred.parts.remove(&key).unwrap_or_default();
            work(self, parts)?;
        }
        Ok(())
    }
}
