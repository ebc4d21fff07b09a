//! What a rule may read: the tracked view of the model and the graph, and the bridges' port numbers.

use std::hash::Hash;
use std::net::IpAddr;
use std::ops::Deref;

use deuteron_protocol::echo::{Echo, Uplink};
use deuteron_protocol::{Attachment, Bridge, Peer, Throttle};
use deuteron_topology::tracked;
use deuteron_topology::tracked::{IndexedModel, Inputs};
use deuteron_topology::{Id, Node, Port, Settings, TunnelType};

use crate::port_map::PortMaps;

/// A read of the port maps.
#[derive(Clone, Copy, Hash)]
pub(super) enum PortRead<'a> {
    Guest(Id<Node>, Id<Port>),
    BridgePort(Id<Node>, &'a Bridge, &'a Attachment),
    BridgePorts(Id<Node>, &'a Bridge),
}

/// Every read is noted, so a rule runs again exactly when something that it read has changed.
/// [`tracked::View`] has the methods that read records and the graph.
pub struct View<'a> {
    pub settings: &'a Settings,
    port_maps: &'a PortMaps,
    tracked: tracked::View<'a, IndexedModel>,
}

impl<'a> Deref for View<'a> {
    type Target = tracked::View<'a, IndexedModel>;

    fn deref(&self) -> &Self::Target {
        &self.tracked
    }
}

impl<'a> View<'a> {
    pub(super) fn new(model: &'a IndexedModel, port_maps: &'a PortMaps, settings: &'a Settings) -> Self {
        Self { settings, port_maps, tracked: tracked::View::new(model) }
    }

    pub(super) fn into_inputs(self) -> Inputs {
        self.tracked.into_inputs()
    }

    /// The OpenFlow number of a guest's interface on br-int.
    pub fn ofport(&self, node: Id<Node>, port: Id<Port>) -> Option<u32> {
        self.note(PortRead::Guest(node, port));
        self.port_maps.ofport(node, port)
    }

    /// What the node's agent wants metered on a guest's interface.
    pub fn throttles(&self, node: Id<Node>, port: Id<Port>) -> &'a [Throttle] {
        self.note(PortRead::Guest(node, port));
        self.port_maps.throttles(node, port)
    }

    /// A bridge's ports other than guests'. Only flows of that same bridge may depend on them, because
    /// each bridge is programmed as soon as its own ports are known.
    pub fn bridge_ports(&self, node: Id<Node>, bridge: &Bridge) -> Vec<(&'a Attachment, u32)> {
        self.note(PortRead::BridgePorts(node, bridge));
        self.port_maps.bridge_ports(node, bridge).collect()
    }

    /// One of [`Self::bridge_ports`].
    pub fn bridge_port(&self, node: Id<Node>, bridge: &Bridge, attachment: &Attachment) -> Option<u32> {
        self.note(PortRead::BridgePort(node, bridge, attachment));
        self.port_maps.bridge_port(node, bridge, attachment)
    }

    /// br-tun's port to the node with this tunnel address.
    pub fn tunnel_port(&self, node: Id<Node>, address: IpAddr) -> Option<u32> {
        let port = |kind| self.bridge_port(node, &Bridge::Tunnel, &Attachment::Peer { address, kind });
        TunnelType::ALL.into_iter().find_map(port)
    }

    /// br-tun's port whose echoes the gateway with this tunnel address answers.
    pub fn echo_port(&self, node: Id<Node>, address: IpAddr, uplink: Uplink) -> Option<u32> {
        let echo = |kind| Attachment::Echo(Echo { gateway: Peer { address, kind }, uplink });
        TunnelType::ALL.into_iter().find_map(|kind| self.bridge_port(node, &Bridge::Tunnel, &echo(kind)))
    }

    pub fn uplinks(&self, node: Id<Node>, bridge: &Bridge) -> Vec<u32> {
        let ports = self.bridge_ports(node, bridge).into_iter();
        ports.filter(|(it, _)| matches!(it, Attachment::UplinkPort(_))).map(|(_, ofport)| ofport).collect()
    }
}
