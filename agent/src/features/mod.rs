//! The features that have a service on nodes.

pub mod load_balancer;
pub mod port_mirroring;
pub mod qos;
pub mod vpn;

use crate::feature::Features;

#[rustfmt::skip]
pub const ALL: Features = &[
    &qos::Qos,
    &load_balancer::LoadBalancer,
    &vpn::Vpn,
    &port_mirroring::PortMirroring,
];
