//! The features' random records.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;

use super::feature::Feature;

/// A feature's makers may use the records of those before it.
pub const ALL: &[&dyn Feature] = &[
    &trunk::Trunks,
    &firewall::Firewalls,
    &packet_log::PacketLogs,
    &port_forwarding::PortForwardings,
    &load_balancer::LoadBalancers,
    &vpn::Vpn,
    &qos::Qos,
    &port_mirroring::PortMirroring,
];
