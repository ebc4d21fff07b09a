//! What each feature adds to traces, explanations, the doctor and exports.

mod firewall;
mod load_balancer;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;

use crate::Features;

pub const ALL: Features = &[
    &qos::Qos,
    &trunk::Trunks,
    &port_forwarding::PortForwardings,
    &firewall::Firewalls,
    &load_balancer::LoadBalancers,
    &vpn::Vpn,
    &port_mirroring::PortMirroring,
];
