//! An operator's changes to one bridge's program.

use deuteron_openflow::{EncodedFlow, Selector};

use crate::compiler::{Item, Program};
use crate::pipeline;

#[derive(Clone, Debug)]
pub enum Override {
    /// Takes the place of any flow with the same table, priority and match.
    Add(EncodedFlow),
    /// Keeps the pipeline's flows off the switch, including those that it makes later.
    Hide(Selector),
}

impl Override {
    pub fn displaces(&self, item: &Item) -> bool {
        matches!(item, Item::Flow(flow) if self.displaces_flow(flow))
    }

    /// A flow that records a conntrack zone's occupant is exempt, because removing it would flush the zone.
    pub fn displaces_flow(&self, flow: &EncodedFlow) -> bool {
        !pipeline::conntrack::is_occupancy(flow)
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
        self.set_extra_items(overrides.iter().filter_map(|one| match one {
            Override::Add(flow) => Some(Item::Flow(flow.clone())),
            Override::Hide(_) => None,
        }));
        self
    }
}
