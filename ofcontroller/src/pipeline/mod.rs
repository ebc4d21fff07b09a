//! Which flows each record causes. Every function here is pure; `docs/internals/pipeline.md` tells the story.
//!
//! A feature is one module with a `register` function. Two rules hold for all of them:
//! [`closed`] stops whatever would pass for want of a flow; and a flow in a shared
//! scope names that scope's key in its match, so scopes never want the same flow.

mod addresses;
mod admission;
pub mod closed;
pub mod conntrack;
mod directory;
mod floating_ips;
mod flooding;
mod fragments;
pub mod gateways;
mod layout;
mod legs;
pub mod matching;
mod migration;
mod physical;
pub(crate) mod plugins;
mod port_security;
pub mod probes;
pub(crate) mod punt;
pub mod register;
pub mod relays;
mod routing;
mod security_groups;
mod services;
mod switching;
mod throttle;
mod tunnels;
mod underlay;
mod upstream;
pub mod userspace;

use deuteron_openflow::EncodedFlow;
use deuteron_protocol::Bridge;
use deuteron_topology::Segment;

use crate::compiler::Rules;
pub(crate) use addresses::guess;
pub(crate) use floating_ips::Site;
pub use layout::run;
pub use layout::{Drop, PhysicalTable, Punt, Table, TunnelTable};
pub(crate) use legs::Legs;
pub(crate) use matching::{actions, clear, forget_in_port, raise};
pub(crate) use switching::Interface;

const FEATURES: &[fn(&mut Rules)] = &[
    switching::register,
    flooding::register,
    tunnels::register,
    admission::register,
    underlay::register,
    relays::register,
    probes::register,
    physical::register,
    addresses::register,
    port_security::register,
    security_groups::register,
    services::register,
    punt::register,
    conntrack::register,
    routing::register,
    gateways::register,
    upstream::register,
    floating_ips::register,
    directory::register,
    migration::register,
    throttle::register,
    fragments::register,
    userspace::register,
    plugins::register,
];

pub fn rules() -> Rules {
    let mut rules = Rules::default();
    FEATURES.iter().for_each(|register| register(&mut rules));
    rules
}

/// Whether this flow belongs on a switch though no program has it: it is learned, or a flush is pending.
pub fn is_transient(flow: &EncodedFlow) -> bool {
    is_learned_table(flow.table()) || conntrack::is_pending(flow)
}

pub fn is_learned_table(table: u8) -> bool {
    table == Table::Whereabouts as u8
}

/// The bridge by which a network leaves a node.
pub fn transport_bridge(segment: &Segment) -> Option<Bridge> {
    match segment {
        Segment::Local => None,
        Segment::Tunnel { .. } => Some(Bridge::Tunnel),
        Segment::Flat { physnet } | Segment::Vlan { physnet, .. } => Some(Bridge::Physical(physnet.clone())),
    }
}
