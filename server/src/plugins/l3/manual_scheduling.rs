//! The record of an admin's manual scheduling of a router.

use std::collections::BTreeSet;

use deuteron_topology::{Id, Kind, KindInfo, Link, Model, Node, Record, Router};
use serde::{Deserialize, Serialize};

/// The nodes that an admin has put a router on, or taken it off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ManualSchedule {
    pub router: Id<Router>,
    pub wanted: BTreeSet<Id<Node>>,
    #[serde(rename = "barred")]
    pub excluded: BTreeSet<Id<Node>>,
}

impl ManualSchedule {
    pub fn of(model: &Model, router: Id<Router>) -> Self {
        let stored = model.get(Id::<Self>::new(router.uuid())).cloned();
        stored.unwrap_or(Self { router, wanted: BTreeSet::new(), excluded: BTreeSet::new() })
    }
}

impl Record for ManualSchedule {
    const KIND: Kind = &KindInfo::of::<Self>(133, "gateway_choice");

    fn id(&self) -> Id<Self> {
        Id::new(self.router.uuid())
    }

    fn links(&self) -> Vec<Link> {
        self.wanted.iter().map(|&node| node.into()).collect()
    }
}
