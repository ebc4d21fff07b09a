//! The records and traffic of each feature that the release has.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod qos;
mod trunk;
mod vpn;

use super::cloud::{Checks, Cloud};

pub const ALL: &[fn(&Cloud, &mut Checks)] = &[
    qos::add,
    trunk::add,
    port_forwarding::add,
    firewall::add,
    packet_log::add,
    load_balancer::add,
    vpn::add,
];
