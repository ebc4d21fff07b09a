//! The optional features, which Neutron calls service plugins.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;

use crate::feature::Feature;

/// A feature comes after those whose resources it extends. Imports follow this order too.
pub(crate) const ALL: &[&dyn Feature] = &[
    &qos::Qos,
    &trunk::Trunks,
    &port_forwarding::PortForwardings,
    &firewall::Firewall,
    &packet_log::PacketLog,
    &load_balancer::LoadBalancing,
    &vpn::Vpn,
    &port_mirroring::PortMirroring,
];
