//! What nodes report about themselves, where it puts a packet in doubt that the flows would pass.

use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::register::{ROUTER, SLOT};
use deuteron_protocol::health::{LinkState, NodeHealth};
use deuteron_protocol::{Attachment, Bridge, NodeReport};
use deuteron_topology::{Id, Network, Node, Port, RecordRef, Router};

use super::{Doubt, Recorder};
use crate::trace::context::Context;
use crate::trace::interpreter::{Disposition, Event, EventKind};
use crate::trace::packet::Headers;

/// All that a tenant is told of a node's trouble.
const CLOUDS_FAULT: &str = "your project's settings let the packet through, but a fault in the cloud may lose it; ask the cloud's operator";

impl Context {
    fn health(&self, node: Id<Node>) -> Option<&NodeHealth> {
        self.agents.as_ref()?.get(&node)?.health.as_deref()
    }
}

impl Recorder<'_> {
    pub(super) fn note_doubts(&mut self, event: &Event) -> Option<()> {
        let (context, packet) = (self.context, &event.packet);
        let node = context.model.get(event.node)?;
        match event.kind {
            EventKind::Tunnelled { kind, to } => {
                let peer = Attachment::Peer { address: to.facts.local_ip?, kind };
                // A session between these two is better evidence than what the gateways hear.
                let is_watched = context.switch((node.id, Bridge::Tunnel)).ok()?.port_to(&peer).is_some();
                [node, to].into_iter().filter(|_| !is_watched).for_each(|end| self.doubt_tunnel(end));
            }
            EventKind::FromProviderNetwork(network)
            | EventKind::End(Disposition::ProviderNetwork(network)) => {
                self.doubt_uplink(node, network);
                self.doubt_upstream(network, packet.headers()?);
            }
            EventKind::End(Disposition::Service | Disposition::Dhcp) => {
                let host = node.host();
                let why = match context.agents.as_ref()?.get(&node.id).is_some_and(|agent| !agent.is_silent) {
                    true => format!("cannot serve guests: {}", context.health(node.id)?.services.as_ref()?),
                    false => "is not connected".into(),
                };
                self.doubt_cloud(format!("the agent on {host} would answer the packet, but {why}"));
            }
            EventKind::End(Disposition::Guest(port)) => {
                self.doubt_interface(node.id, context.model.get(port)?)?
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

    fn doubt_tunnel(&mut self, node: &Node) {
        let uplinks = self.context.health(node.id).into_iter().flat_map(|health| &health.uplinks);
        let carriers: Vec<_> = uplinks.filter(|it| it.physnet.is_none()).collect();
        let why = match carriers.first() {
            Some(first) if carriers.iter().all(|it| it.state.carries_nothing()) => {
                format!("whose {} has no link", first.name)
            }
            _ if node.is_down => "which answers no BFD".into(),
            _ => return,
        };
        self.doubt_cloud(format!("the packet needs a tunnel of {}, {why}", node.host()));
    }

    /// br-int itself shows whether its own ports are up, but not an interface on a bridge beyond it.
    fn doubt_interface(&mut self, node: Id<Node>, port: &Port) -> Option<()> {
        let context = self.context;
        let br_int = &context.switch((node, Bridge::Integration)).ok()?.report.name;
        let mut interfaces = context.health(node)?.interfaces.iter().filter(|it| it.port == port.interface());
        let why = interfaces.find_map(|it| match it.state {
            LinkState::Unread => Some("whose guest does not read its interface"),
            state if state.carries_nothing() && it.bridge != *br_int => {
                Some("whose guest's interface is down")
            }
            _ => None,
        })?;
        self.add_doubt(Doubt::fault(format!(
            "nothing forbids the packet, but it needs {}, {why}",
            context.name(port.id)
        )));
        Some(())
    }

    fn doubt_uplink(&mut self, node: &Node, network: &Network) {
        // Echoes cross the tunnels, so without those they say nothing of the uplink.
        if network.has_dead_uplink_on(node) && !node.is_down {
            let (host, name) = (node.host(), self.context.name(network.id));
            self.doubt_cloud(format!(
                "the packet needs the uplink of {host} to {name}, which fails its probes"
            ));
        }
    }

    fn doubt_upstream(&mut self, network: &Network, Headers { source, destination, .. }: Headers) {
        let (context, id) = (self.context, network.id);
        let is_beyond =
            |address| context.subnet_with(id, address).is_none() || context.is_upstream_gateway(id, address);
        if context.silent_upstreams.contains(&id) && [source, destination].into_iter().any(is_beyond) {
            self.doubt_cloud(format!(
                "the packet needs the upstream router of {}, which does not answer",
                context.name(id)
            ));
        }
    }

    fn doubt_conntrack(&mut self, node: Id<Node>, occupant: RecordRef) -> Option<()> {
        let context = self.context;
        if context.health(node).and_then(|it| it.conntrack.as_ref()).is_some_and(|it| it.is_full) {
            self.doubt_cloud(format!(
                "the packet needs the conntrack table of {}, which is full",
                context.host(node)
            ));
        }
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
