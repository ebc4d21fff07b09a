//! The tunnel ports that each lead to one node, so that BFD can tell whether it is alive.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_protocol::{Attachment, Peer};
use deuteron_topology::TunnelType;

use crate::Tunnels;
use crate::layout::{self, WantedPort};
use crate::switch::{Interface, Switch, map};

pub fn port(tunnels: &Tunnels, peer: Peer) -> WantedPort {
    let interval = tunnels.bfd_interval.as_millis().to_string();
    WantedPort {
        name: name(peer),
        bfd: map([("enable", "true"), ("min_rx", &interval), ("min_tx", &interval)]),
        attachment: Attachment::Peer { address: peer.address, kind: peer.kind },
        ..layout::tunnel(tunnels, peer.kind, &peer.address.to_string())
    }
}

/// The peers that have a port now.
pub fn present(switch: &Switch) -> BTreeSet<Peer> {
    let peer = |interface: &Interface| {
        let address = interface.options.get("remote_ip")?.parse().ok()?;
        let mut candidates = TunnelType::ALL.into_iter().map(|kind| Peer { address, kind });
        candidates.find(|&peer| name(peer) == interface.name)
    };
    switch.interfaces.values().filter_map(peer).collect()
}

fn name(Peer { address, kind }: Peer) -> String {
    let digits = match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => sha1_smol::Sha1::from(address.octets()).digest().to_string(),
    };
    format!("p{:.2}-{digits:.11}", kind.name())
}
