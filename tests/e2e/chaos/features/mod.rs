//! The kinds of record that each feature has the workers write.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;

use super::kinds::{Fixture, Kind};

pub const ALL: &[fn(&Fixture) -> Vec<Kind>] = &[
    qos::kinds,
    trunk::kinds,
    port_forwarding::kinds,
    firewall::kinds,
    packet_log::kinds,
    load_balancer::kinds,
    vpn::kinds,
    port_mirroring::kinds,
];
