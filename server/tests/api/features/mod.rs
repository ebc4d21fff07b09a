//! Each feature's own tests, and its fixture for the tests that cover every feature.

mod firewall;
mod load_balancer;
mod packet_log;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;

use std::sync::LazyLock;

use crate::fixture::{Fixture, Kind};

/// In the order of the server's own list.
pub static ALL: LazyLock<Vec<Fixture>> = LazyLock::new(|| {
    vec![
        qos::fixture(),
        trunk::fixture(),
        port_forwarding::fixture(),
        firewall::fixture(),
        packet_log::fixture(),
        load_balancer::fixture(),
        vpn::fixture(),
        port_mirroring::fixture(),
    ]
});

pub fn kinds() -> impl DoubleEndedIterator<Item = &'static Kind> {
    ALL.iter().flat_map(|feature| &feature.kinds)
}
