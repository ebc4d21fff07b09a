//! Collections that have records from the start. Those are stored only with the collection's first change.

use deuteron_topology::{Id, Kind, KindInfo, Model, Record};
use serde::{Deserialize, Serialize};

use super::{Resource, Step, Transaction};
use crate::error::{ApiError, Result};

/// Says that a kind's records are all stored, so that a stock record which was deleted stays so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stocked {
    kind: String,
}

impl Stocked {
    pub fn of<R: Record>() -> Self {
        Self { kind: R::KIND.name.into() }
    }
}

impl Record for Stocked {
    const KIND: Kind = &KindInfo::of::<Self>(175, "stocked_collection");

    fn id(&self) -> Id<Self> {
        Id::derived(Self::KIND.name, &self.kind)
    }
}

impl<R: Record> Resource<R> {
    /// `stock` must give the same ids every time. An import that has this list takes their place.
    pub fn stocked_with(&mut self, stock: fn() -> Vec<R>) -> &mut Self {
        self.stock = Some(stock);
        self
    }

    fn unstored(&self, model: &Model) -> Option<Vec<R>> {
        self.stock.filter(|_| model.get(Stocked::of::<R>().id()).is_none()).map(|stock| stock())
    }

    /// The model with the stock, if it lacks that.
    pub(super) fn stocked(&self, model: &Model) -> Result<Option<Model>> {
        let Some(stock) = self.unstored(model) else { return Ok(None) };
        let mut model = model.clone();
        for record in stock {
            model.put(record).map_err(|_| ApiError::internal("a stock record claims what another holds"))?;
        }
        Ok(Some(model))
    }

    /// Has `answer` see the stock, and stores that if the answer is a write.
    pub(super) fn with_stock(
        &self,
        model: &Model,
        answer: impl FnOnce(&Model) -> Result<Step>,
    ) -> Result<Step> {
        let Some(model) = self.stocked(model)? else { return answer(model) };
        let write = match answer(&model)? {
            Step::Write(write) => write,
            read => return Ok(read),
        };
        Step::write(move |tx| {
            let stock = tx.resource::<R>()?.unstored(tx.model());
            stock.into_iter().flatten().try_for_each(|record| tx.put(record))?;
            tx.put(Stocked::of::<R>())?;
            write(tx)
        })
    }
}

impl Transaction<'_> {
    /// Every record of a collection that has a stock, stored or not.
    pub fn all_with_stock<R: Record>(&self) -> Result<Vec<R>> {
        let stock = self.resource::<R>()?.unstored(self.model());
        Ok(stock.unwrap_or_else(|| self.model().all().cloned().collect()))
    }
}
