//! An operator's changes to one bridge's program.

use std::collections::BTreeMap;

use deuteron_openflow::{EncodedFlow, Selector};
use deuteron_topology::{Id, Node, Scope};

use super::program::Sheet;
use super::{Item, Program};
use crate::pipeline::conntrack;

#[derive(Clone, Debug)]
pub enum Override {
    /// Takes the place of any flow with the same table, priority and match.
    Add(EncodedFlow),
    /// Keeps the pipeline's flows off the switch, later ones too.
    Hide(Selector),
}

impl Override {
    pub fn displaces(&self, item: &Item) -> bool {
        matches!(item, Item::Flow(flow) if self.displaces_flow(flow))
    }

    /// A zone's record is exempt: its going would flush the zone's connections.
    pub fn displaces_flow(&self, flow: &EncodedFlow) -> bool {
        !conntrack::is_occupancy(flow)
            && match self {
                Self::Add(added) => added.key() == flow.key(),
                Self::Hide(selector) => selector.selects(flow),
            }
    }
}

impl Program {
    /// Visits every flow, unless there are no overrides.
    pub fn overridden(mut self, overrides: &[Override]) -> Self {
        if overrides.is_empty() {
            return self;
        }
        self.replace_each(|item| (!overrides.iter().any(|one| one.displaces(item))).then(|| item.clone()));
        let added = overrides.iter().filter_map(|one| match one {
            Override::Add(flow) => Some(Item::Flow(flow.clone())),
            Override::Hide(_) => None,
        });
        let by_key: BTreeMap<_, _> = added.map(|item| (item.key(), item)).collect();
        let sheet: Sheet = by_key.into_values().collect();
        self.set(Scope::of(Id::<Node>::NIL), Some(&sheet), None);
        self
    }
}
