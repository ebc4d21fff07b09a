//! The features' configuration keys and flags.

mod load_balancer;
mod packet_log;
mod qos;

use crate::feature::Feature;

#[rustfmt::skip]
pub const ALL: &[&dyn Feature] = &[
    &qos::Qos,
    &packet_log::PacketLogs,
    &load_balancer::LoadBalancers,
];
