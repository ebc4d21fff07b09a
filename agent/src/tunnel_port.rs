//! What all of a node's tunnel ports of one type have in common, in the table `Interface`.

use deuteron_topology::TunnelType;

use crate::settings::Tunnels;
use crate::switch::{Map, map};

pub fn interface_type(tunnels: &Tunnels, kind: TunnelType) -> &'static str {
    if kind == TunnelType::Gre && tunnels.local_ip.is_ipv6() { "ip6gre" } else { kind.name() }
}

pub fn options(tunnels: &Tunnels, kind: TunnelType) -> Map {
    let mut options = map([("local_ip", &*tunnels.local_ip.to_string())]);
    if kind == TunnelType::Vxlan {
        options.insert("dst_port".into(), tunnels.vxlan_udp_port.to_string());
    }
    options
}
