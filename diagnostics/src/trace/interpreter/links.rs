//! How a frame gets into a bridge, and from one to the next: by patch port, tunnel or provider network.

use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::flood_relays::part_of;
use deuteron_openflow::{Field, VLAN_PRESENT, port};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{
    Family, Id, Network, Node, RESERVED_TUNNEL_IDS, Segment, TunnelType, address_number, service,
};

use super::{Disposition, EventKind, Interpreter, Pass};
use crate::trace::packet::{Packet, address_of};
use crate::trace::switch::Switch;

impl<'a> Interpreter<'a> {
    /// Puts a frame into br-int from a guest or the service namespace. `last` is the event that caused it.
    pub fn inject(&mut self, node: Id<Node>, from: &Attachment, mut packet: Packet, last: Option<usize>) {
        let Some(switch) = self.open(node, Bridge::Integration, &packet, last) else { return };
        let parent_port = if let Attachment::Guest(port) = *from {
            self.context.model.get(port).and_then(|port| port.parent_port)
        } else {
            None
        };
        parent_port
            .into_iter()
            .for_each(|parent_port| packet.set(Field::VlanTci, VLAN_PRESENT | parent_port.vlan));
        let parent = parent_port.map(|parent_port| Attachment::Guest(parent_port.port));
        match (switch.port_to(parent.as_ref().unwrap_or(from)), from) {
            (Some((_, port)), &Attachment::Guest(guest)) if !port.is_up => {
                self.note(last, node, &packet, EventKind::End(Disposition::LinkDown(guest)));
            }
            (Some((number, _)), _) => self.enter(switch, number, packet, last),
            (None, _) => {}
        }
    }

    /// Hands br-int a frame that is already on its network, as its registers say.
    pub fn inject_switched(&mut self, node: Id<Node>, mut packet: Packet) {
        packet.set(Field::InPort, port::ANY);
        if let Some(switch) = self.open(node, Bridge::Integration, &packet, None) {
            self.start(switch, packet, None, Table::L2Lookup.into());
        }
    }

    /// Sends a frame from a host on the provider network.
    pub fn inject_on_provider_network(&mut self, network: &'a Network, packet: &Packet, last: Option<usize>) {
        self.forward_on_provider_network(network, None, packet, last);
    }

    fn open(
        &mut self,
        node: Id<Node>,
        bridge: Bridge,
        packet: &Packet,
        last: Option<usize>,
    ) -> Option<&'a Switch> {
        let switch = self.context.switch((node, bridge));
        switch
            .inspect_err(|&why| {
                _ = self.note(last, node, packet, EventKind::End(Disposition::Unknown(why.into())))
            })
            .ok()
    }

    fn enter(&mut self, switch: &'a Switch, port: u32, mut packet: Packet, last: Option<usize>) {
        packet.set(Field::InPort, port);
        self.start(switch, packet, last, 0);
    }

    pub(super) fn output(&mut self, pass: &mut Pass<'a>, number: u32) {
        let (switch, in_port) = (pass.switch, pass.packet.get(Field::InPort) as u32);
        let is_physical = matches!(switch.report.role, Bridge::Physical(_));
        match number {
            port::IN_PORT => _ = self.transmit(pass, in_port),
            // Only the patch port and the uplink matter, and a frame goes from one to the other.
            port::NORMAL | port::FLOOD | port::ALL if is_physical => {
                let patch = switch.port_to(&Attachment::Patch(Bridge::Integration)).map(|(patch, _)| patch);
                match if patch == Some(in_port) { switch.uplink() } else { patch } {
                    Some(other) => _ = self.transmit(pass, other),
                    None => self.emit(pass, Disposition::NoUplink(switch)),
                }
            }
            port::NORMAL | port::FLOOD | port::ALL | port::TABLE => {
                self.unsupported(pass, deuteron_openflow::Action::Output(number));
            }
            _ if number != in_port => _ = self.transmit(pass, number),
            _ => {}
        }
    }

    fn transmit(&mut self, pass: &Pass<'a>, number: u32) -> Option<()> {
        let (switch, packet, port) = (pass.switch, &pass.packet, pass.switch.port(number)?);
        match port.attachment {
            Some(Attachment::Guest(interface)) => {
                let vlan = packet.bits(Field::VlanVid.into()) as u16;
                let guest = self.context.child_port(interface, vlan).unwrap_or(interface);
                self.emit(
                    pass,
                    if port.is_up { Disposition::Guest(guest) } else { Disposition::LinkDown(guest) },
                );
            }
            Some(Attachment::Service) if packet.mac(Field::EthDst).0.starts_with(&service::CALLER_MACS) => {
                self.emit(pass, Disposition::Dhcp)
            }
            Some(Attachment::Service) => self.emit(pass, Disposition::Service),
            Some(Attachment::Feature(ref own)) => match own.tunnel_type() {
                Some(kind) => self.tunnel(pass, kind, tunnel_destination(packet))?,
                None => self.emit(pass, Disposition::FeaturePort(port)),
            },
            Some(Attachment::Patch(ref bridge)) => {
                let peer = self.open(switch.node, bridge.clone(), packet, pass.last)?;
                let (back, _) = peer.port_to(&Attachment::Patch(switch.report.role.clone()))?;
                self.enter(peer, back, packet.patched(), pass.last);
            }
            Some(Attachment::Peer { address, kind }) => self.tunnel(pass, kind, address)?,
            Some(Attachment::Tunnel(kind)) => self.tunnel(pass, kind, tunnel_destination(packet))?,
            Some(Attachment::Echo(echo)) => self.tunnel(pass, echo.gateway.kind, echo.gateway.address)?,
            Some(Attachment::LocalEcho(_) | Attachment::EchoLoop(_)) => {}
            Some(Attachment::UplinkPort(_)) | None => {
                let Bridge::Physical(physnet) = &switch.report.role else { return None };
                let vlan = packet.bits(Field::VlanVid.into()) as u16;
                let holder = self.context.model.holder(Segment::vlan_ids(physnet).claim(vlan))?;
                let network = self.context.model.get(holder.id()?)?;
                self.emit(pass, Disposition::ProviderNetwork(network));
                self.forward_on_provider_network(network, Some(switch.node), packet, pass.last);
            }
        }
        Some(())
    }

    fn tunnel(&mut self, pass: &Pass<'a>, kind: TunnelType, address: std::net::IpAddr) -> Option<()> {
        let (from, to) = (self.context.model.get(pass.switch.node)?, self.context.node_at(address)?);
        if pass.packet.mac(Field::EthDst).is_multicast() && !self.leads_to_flood_target(&pass.packet, to.id) {
            return None;
        }
        let watched =
            TunnelType::ALL.iter().find_map(|&kind| pass.switch.port_to(&Attachment::Peer { address, kind }));
        if watched.is_some_and(|(_, port)| !port.is_live) {
            self.emit(pass, Disposition::DeadTunnel(to));
            return None;
        }
        let last = self.note(pass.last, from.id, &pass.packet, EventKind::Tunnelled { kind, to });
        let (switch, source) = (self.open(to.id, Bridge::Tunnel, &pass.packet, last)?, from.facts.local_ip?);
        let (port, _) = switch.port_to(&Attachment::Tunnel(kind))?;
        let (mut packet, family) = (pass.packet.sent(), Family::from(address));
        packet.set(Field::TunId, pass.packet.get(Field::TunId));
        packet.set(family.pick(Field::TunSrc, Field::TunIpv6Src), address_number(source));
        packet.set(family.pick(Field::TunDst, Field::TunIpv6Dst), address_number(address));
        self.enter(switch, port, packet, last);
        Some(())
    }

    /// Whether a flood's copy for `node` matters: to that node, or to one that it relays to.
    fn leads_to_flood_target(&self, packet: &Packet, node: Id<Node>) -> bool {
        let part = |node| part_of(&self.context.settings, node);
        let is_for_relay = RESERVED_TUNNEL_IDS.contains(&(packet.get(Field::TunId) as u32));
        self.flood_targets.iter().any(|&target| target == node || is_for_relay && part(target) == part(node))
    }

    /// The physical network is taken to bring a frame to each node that may have its MAC.
    fn forward_on_provider_network(
        &mut self,
        network: &'a Network,
        sender: Option<Id<Node>>,
        packet: &Packet,
        last: Option<usize>,
    ) {
        let mac = packet.mac(Field::EthDst);
        let nodes = if mac.is_multicast() {
            self.flood_targets.clone()
        } else {
            self.context.nodes_with(network, mac)
        };
        for node in nodes.into_iter().filter(|&node| Some(node) != sender) {
            self.receive_from_provider_network(network, node, packet.sent(), last);
        }
    }

    fn receive_from_provider_network(
        &mut self,
        network: &'a Network,
        node: Id<Node>,
        mut packet: Packet,
        last: Option<usize>,
    ) -> Option<()> {
        let segment = network.segment_on(&self.context.model.get(node)?.facts)?;
        let switch = self.open(node, Bridge::Physical(segment.physnet()?.to_owned()), &packet, last)?;
        packet.set(Field::VlanTci, segment.id().map_or(0, |id| id | u32::from(VLAN_PRESENT)));
        let Some(uplink) = switch.uplink() else {
            self.note(last, node, &packet, EventKind::End(Disposition::NoUplink(switch)));
            return None;
        };
        let last = self.note(last, node, &packet, EventKind::FromProviderNetwork(network));
        self.enter(switch, uplink, packet, last);
        Some(())
    }
}

fn tunnel_destination(packet: &Packet) -> std::net::IpAddr {
    match packet.get(Field::TunDst) {
        0 => address_of(Family::V6, packet.get(Field::TunIpv6Dst)),
        number => address_of(Family::V4, number),
    }
}
