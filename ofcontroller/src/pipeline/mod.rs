//! Which flows each record causes. Every function here is pure; `docs/pipeline.md` tells the story.
//!
//! A feature is one module with a `register` function. Two rules hold for all of them:
//! flows allow and nothing else passes, so a missing flow fails closed; and a flow in a shared
//! scope names that scope's key in its match, so scopes never want the same flow.

mod addresses;
mod flooding;
mod layout;
mod matching;
mod physical;
mod punt;
mod switching;
mod tunnels;

use deuteron_topology::{Bridge, Segment};

use crate::compiler::Rules;
pub use layout::{Drop, PhysicalTable, Punt, SERVICE_MAC, Table, TunnelTable, register};

pub fn rules() -> Rules {
    let mut rules = Rules::default();
    let features = [
        switching::register,
        flooding::register,
        addresses::register,
        punt::register,
        tunnels::register,
        physical::register,
    ];
    features.into_iter().for_each(|register| register(&mut rules));
    rules
}

/// The bridge by which a network leaves a node.
pub fn transport_bridge(segment: &Segment) -> Option<Bridge> {
    match segment {
        Segment::Local => None,
        Segment::Tunnel { .. } => Some(Bridge::Tunnel),
        Segment::Flat { physnet } | Segment::Vlan { physnet, .. } => Some(Bridge::Physical(physnet.clone())),
    }
}
