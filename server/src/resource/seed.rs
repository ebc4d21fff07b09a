//! Collections that are seeded with built-in records. The seeds are stored only when the collection first
//! changes.

use deuteron_topology::{Id, Kind, KindInfo, Model, Record};
use serde::{Deserialize, Serialize};

use super::{Resource, Step, Transaction};
use crate::error::{ApiError, Result};

/// Marks a kind's seeds as stored, so that a deleted seed does not come back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Seeded {
    kind: String,
}

impl Seeded {
    pub fn of<R: Record>() -> Self {
        Self { kind: R::KIND.name.into() }
    }
}

impl Record for Seeded {
    const KIND: Kind = &KindInfo::of::<Self>(175, "stocked_collection");

    fn id(&self) -> Id<Self> {
        Id::derived(Self::KIND.name, &self.kind)
    }
}

impl<R: Record> Resource<R> {
    /// `seeds` must return the same ids every time. An import that has this list replaces them.
    pub fn seeded_with(&mut self, seeds: fn() -> Vec<R>) -> &mut Self {
        self.seeds = Some(seeds);
        self
    }

    fn unstored_seeds(&self, model: &Model) -> Option<Vec<R>> {
        self.seeds.filter(|_| model.get(Seeded::of::<R>().id()).is_none()).map(|seeds| seeds())
    }

    /// Returns the model with the seeds added, unless they are already stored.
    pub(super) fn model_with_seeds(&self, model: &Model) -> Result<Option<Model>> {
        let Some(seeds) = self.unstored_seeds(model) else { return Ok(None) };
        let mut model = model.clone();
        for record in seeds {
            model.put(record).map_err(|_| ApiError::internal("a stock record claims what another holds"))?;
        }
        Ok(Some(model))
    }

    /// Shows the seeds to `answer`, and stores them if it returns a write.
    pub(super) fn with_seeds(
        &self,
        model: &Model,
        answer: impl FnOnce(&Model) -> Result<Step>,
    ) -> Result<Step> {
        let Some(model) = self.model_with_seeds(model)? else { return answer(model) };
        let write = match answer(&model)? {
            Step::Write(write) => write,
            read => return Ok(read),
        };
        Step::write(move |tx| {
            let seeds = tx.resource::<R>()?.unstored_seeds(tx.model());
            seeds.into_iter().flatten().try_for_each(|record| tx.put(record))?;
            tx.put(Seeded::of::<R>())?;
            write(tx)
        })
    }
}

impl Transaction<'_> {
    /// Every record of a seeded collection, whether or not the seeds are stored.
    pub fn all_including_seeds<R: Record>(&self) -> Result<Vec<R>> {
        let seeds = self.resource::<R>()?.unstored_seeds(self.model());
        Ok(seeds.unwrap_or_else(|| self.model().all().cloned().collect()))
    }
}
