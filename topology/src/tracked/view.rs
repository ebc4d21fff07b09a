//! Reads the model, and notes every read.

use std::cell::{Cell, RefCell};
use std::hash::Hash;

use super::input::{Input, Inputs, ViewRead};
use crate::model::Read;
use crate::{Id, Link, Model, Record, RecordRef, StepCounter, Stored};

/// What a [`View`] reads from.
pub trait Source {
    fn model(&self) -> &Model;

    fn record(&self, record: RecordRef) -> Option<&Stored> {
        self.model().stored(record)
    }
}

impl Source for Model {
    fn model(&self) -> &Model {
        self
    }
}

pub struct View<'a, S = Model> {
    pub(super) source: &'a S,
    inputs: RefCell<Vec<Input>>,
    /// Whether it may have looked a record up by a link or a claim.
    pub(super) has_read_indexes: Cell<bool>,
}

impl<'a, S: Source> View<'a, S> {
    pub fn new(source: &'a S) -> Self {
        Self { source, inputs: RefCell::default(), has_read_indexes: Cell::new(false) }
    }

    pub fn into_inputs(self) -> Inputs {
        let mut inputs = self.inputs.into_inner();
        inputs.sort_unstable();
        inputs.dedup();
        inputs.into()
    }

    /// Notes a read of something outside the model. Its owner must invalidate the same name when it changes.
    pub fn note(&self, name: impl Hash) {
        self.add(Input::external(name));
    }

    pub(super) fn add(&self, input: impl Into<Input>) {
        self.inputs.borrow_mut().push(input.into());
    }

    pub fn get<T: Record>(&self, id: Id<T>) -> Option<&'a T> {
        self.stored(id.into())?.downcast()
    }

    pub fn stored(&self, record: RecordRef) -> Option<&'a Stored> {
        self.add(Read::Record(record));
        self.source.record(record)
    }

    /// The records that point at `target`, in the order of their ids. A change to any of them recomputes the reader.
    pub fn referrers<T: Record>(&self, target: impl Into<Link>) -> Vec<&'a T> {
        self.iter_referrers(target.into()).collect()
    }

    /// The first of [`Self::referrers`], without a look at the others.
    pub fn first_referrer<T: Record>(&self, target: impl Into<Link>) -> Option<&'a T> {
        self.iter_referrers(target.into()).next()
    }

    fn iter_referrers<T: Record>(&self, target: Link) -> impl Iterator<Item = &'a T> {
        self.add(ViewRead::Referrers(T::KIND, target));
        self.has_read_indexes.set(true);
        let source = self.source;
        source
            .model()
            .referrer_refs(T::KIND, target)
            .filter_map(move |record| source.record(record)?.downcast())
    }
}

impl<'a> View<'a> {
    /// Every record of one type, in the order of their ids. A change to any of them recomputes the reader.
    pub fn all<T: Record>(&self) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.add(Read::Kind(T::KIND));
        self.source.all()
    }

    /// Runs code that takes a plain model, and notes what it reads. That is one input for each record, so
    /// long lists are cheaper to read by [`Self::all`] or [`Self::referrers`].
    ///
    /// The model must not be read after `read` returns, as it would be by a lazy iterator.
    pub fn with_model<T>(&self, read: impl FnOnce(&'a Model) -> T) -> T {
        let (value, reads) = StepCounter::reads_of(|| read(self.source));
        self.inputs.borrow_mut().extend(reads.into_iter().map(Input::from_hash));
        self.has_read_indexes.set(true);
        value
    }
}
