//! The features' messages.

pub mod load_balancer;
pub mod port_mirroring;
pub mod qos;
pub mod vpn;

use crate::feature::Feature;

#[rustfmt::skip]
pub(crate) const ALL: &[&dyn Feature] = &[
    &qos::Qos,
    &load_balancer::LoadBalancer,
    &vpn::Vpn,
    &port_mirroring::PortMirroring,
];
