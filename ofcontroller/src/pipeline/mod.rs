//! The core's flows: which flows each record causes, and the stages at which features hook in.
//! Every function here is pure. `docs/internals/pipeline.md` describes the result.
//!
//! Each module with a `register` function adds rules to the compiler. Two things hold for all rules, and for
//! those of features too. [`fail_closed`] stops whatever would pass because a flow is missing. And a flow in a
//! shared scope matches that scope's key, so two scopes never want the same flow.

mod appliances;
pub mod connection_copies;
pub mod conntrack;
pub mod copies;
mod dhcp;
pub mod dnat;
mod echoes;
mod election;
mod external_addresses;
pub mod fail_closed;
pub mod floating_ips;
pub mod flood_relays;
mod flooding;
mod fragments;
pub mod gateways;
mod inside_uplinks;
mod isolation;
pub mod layout;
pub mod live_trace;
pub mod matching;
mod migration;
pub mod neighbours;
mod port_security;
pub mod ports;
pub mod probes;
mod provider_networks;
pub mod punt;
pub mod reasons;
pub mod register;
pub mod router_ports;
pub mod routing;
mod security_groups;
mod services;
pub mod stages;
pub mod switching;
mod tables;
mod throttle;
mod tunnel_admission;
mod tunnel_mtu;
mod tunnels;
mod underlay;
pub mod upstream_probes;
pub(crate) mod upstream_routers;
pub mod userspace;

use deuteron_openflow::EncodedFlow;

use crate::compiler::Rules;
pub use flooding::PortPredicate;
pub use layout::{Declarations, Layout};
pub use provider_networks::transport_bridge;
pub use reasons::{Drop, Punt};
pub use tables::{PhysicalTable, Table, TunnelTable, resubmit};

/// What the core uses on the switches.
pub fn declarations() -> Declarations {
    use Table::*;
    let conntrack_targets = [
        Throttled,
        FromService,
        AclConntrack,
        FloodPart,
        PostRouting,
        NatIn,
        NatOut,
        FloatingDnatCheck,
        DnatCheck,
        Dnat,
    ];
    Declarations {
        tables: Table::DECLARED,
        tunnel_tables: TunnelTable::DECLARED,
        physical_tables: PhysicalTable::DECLARED,
        bits: register::ON_BR_INT,
        tunnel_bits: register::ON_BR_TUN,
        mark_bits: register::IN_MARK,
        drop_reasons: reasons::Drop::DECLARED,
        punt_reasons: reasons::Punt::DECLARED,
        meters: vec![
            punt::SLOT_METERS,
            live_trace::METER,
            punt::PROBE_METER,
            services::METERS,
            throttle::METERS,
            punt::PROJECT_METERS,
        ],
        groups: vec![throttle::GROUPS],
        stages: stages::ALL,
        hooks: &[],
        conntrack_targets: conntrack_targets.map(u8::from).into(),
        // The sender's security groups, SNAT, a floating IP's DNAT, and the receiver's security groups.
        recirculations: 4,
    }
}

/// Adds the core's rules. Every flood for a port that one of the `observed` picks passes [`stages::PORT_INGRESS`].
pub fn add_rules(rules: &mut Rules, layout: &Layout, observed: Vec<PortPredicate>) {
    switching::register(rules, layout);
    flooding::register(rules, observed);
    userspace::register(rules, layout);
    for register in [
        appliances::register,
        conntrack::register,
        dhcp::register,
        echoes::register,
        isolation::register,
        tunnel_mtu::register,
        election::register,
        external_addresses::register,
        floating_ips::register,
        flood_relays::register,
        fragments::register,
        gateways::register,
        live_trace::register,
        migration::register,
        neighbours::register,
        port_security::register,
        probes::register,
        provider_networks::register,
        punt::register,
        routing::register,
        security_groups::register,
        services::register,
        throttle::register,
        tunnel_admission::register,
        tunnels::register,
        underlay::register,
        upstream_probes::register,
        upstream_routers::register,
    ] {
        register(rules);
    }
}

/// Whether this flow belongs on a switch though no program has it: it is learned, or a flush is pending.
pub fn is_transient(flow: &EncodedFlow) -> bool {
    is_learned_table(flow.table()) || conntrack::is_pending(flow)
}

pub fn is_learned_table(table: u8) -> bool {
    // Callers need not know the bridge.
    const { assert!(Table::Fdb as u8 == TunnelTable::WasIsolated as u8) };
    table == Table::Fdb as u8
}
