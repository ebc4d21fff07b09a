//! The features' records.

pub mod firewall;
pub mod load_balancer;
pub mod packet_log;
pub mod port_forwarding;
pub mod port_mirroring;
pub mod qos;
pub mod trunk;
pub mod vpn;

use crate::Feature;

pub(crate) const ALL: &[&dyn Feature] = &[
    &qos::Qos,
    &trunk::Trunks,
    &port_forwarding::PortForwardings,
    &firewall::Firewalls,
    &packet_log::PacketLogs,
    &load_balancer::LoadBalancers,
    &vpn::Vpn,
    &port_mirroring::PortMirroring,
];
