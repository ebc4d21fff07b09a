//! What nodes report about themselves, where it puts a packet in doubt that the flows would pass.

use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::register::{ROUTER, SLOT};
use deuteron_protocol::{Attachment, Bridge, NodeReport};
use deuteron_topology::{Id, Network, Node, RecordRef, Router};

use super::{Doubt, Recorder};
use crate::trace::interpreter::{Disposition, Event, EventKind};

/// All that a tenant is told of a node's trouble.
const CLOUDS_FAULT: &str = "your project's settings let the packet through, but a fault in the cloud may lose it; ask the cloud's operator";

impl Recorder<'_> {
    pub(super) fn note_doubts(&mut self, event: &Event) -> Option<()> {
        let (context, packet) = (self.context, &event.packet);
        let node = context.model.get(event.node)?;
        match event.kind {
            EventKind::Tunnelled { kind, to } => {
                let peer = Attachment::Peer { address: to.facts.local_ip?, kind };
                // A session between these two is better evidence than what the gateways hear.
                let is_watched = context.switch((node.id, Bridge::Tunnel)).ok()?.port_to(&peer).is_some();
                let down = [node, to].into_iter().find(|it| it.is_down && !is_watched)?;
                self.doubt_cloud(format!(
                    "the packet needs a tunnel of {}, which answers no BFD",
                    down.host()
                ));
            }
            EventKind::FromProviderNetwork(network)
            | EventKind::End(Disposition::ProviderNetwork(network)) => self.doubt_uplink(node, network),
            EventKind::End(Disposition::Service | Disposition::Dhcp) => {
                if context.connected_agents.as_ref().is_some_and(|it| !it.contains(&node.id)) {
                    let host = node.host();
                    self.doubt_cloud(format!(
                        "the agent on {host} would answer the packet, but is not connected"
                    ));
                }
            }
            EventKind::Lookup { .. } => match event.table()? {
                Table::Acl => self
                    .doubt_conntrack(node.id, context.port_in_slot(node.id, packet.bits(SLOT))?.id.into())?,
                Table::Gateway => {
                    self.doubt_conntrack(node.id, context.by_key::<Router>(packet.bits(ROUTER))?.id.into())?
                }
                _ => {}
            },
            _ => {}
        }
        Some(())
    }

    fn doubt_uplink(&mut self, node: &Node, network: &Network) {
        if network.has_dead_uplink_on(node) {
            let (host, name) = (node.host(), self.context.name(network.id));
            self.doubt_cloud(format!(
                "the packet needs the uplink of {host} to {name}, which fails its probes"
            ));
        }
    }

    fn doubt_conntrack(&mut self, node: Id<Node>, occupant: RecordRef) -> Option<()> {
        let context = self.context;
        let mut full = context.reports.get(NodeReport::id_of(node))?.full_slots.iter();
        full.find(|&&slot| context.model.holder(Node::slots(node).claim(slot)) == Some(occupant))?;
        match context.can_read(occupant) {
            true => self.add_doubt(Doubt::fault(format!(
                "nothing forbids the packet, but {} has lately had all the connections that it may track",
                context.name(occupant)
            ))),
            false => self.add_doubt(Doubt::fault(CLOUDS_FAULT.into())),
        }
        Some(())
    }

    /// Only operators get `text`.
    pub(super) fn doubt_cloud(&mut self, text: String) {
        let text = if self.context.access.is_operator() { text } else { CLOUDS_FAULT.into() };
        self.add_doubt(Doubt::fault(text));
    }
}
