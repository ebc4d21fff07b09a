//! The tunnel ports that a node's agent must add.

use deuteron_protocol::features::port_mirroring::{MirrorPort, MirrorPorts};
use deuteron_topology::features::port_mirroring::TapFlow;
use deuteron_topology::tracked::View;
use deuteron_topology::{Node, Port};

/// This includes the ports that are migrating to the node, so that their copies are sent when they arrive.
pub fn tunnel_ports(view: &View, node: &Node) -> MirrorPorts {
    let ports = view.referrers::<Port>(node.id);
    MirrorPorts {
        to_collectors: ports.iter().flat_map(|port| view.referrers(port.id)).map(MirrorPort::of).collect(),
        has_tap_flows: ports.iter().any(|port| view.first_referrer::<TapFlow>(port.id).is_some()),
    }
}
