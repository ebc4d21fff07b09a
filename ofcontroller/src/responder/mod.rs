//! The packets that the controller itself answers and sends. Forwarding never waits for any of them. There is no
//! I/O here: packets and the time come in, and packets go out.

mod announcer;
mod dhcp;
mod external_addresses;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod icmp;
mod migration;
mod neighbour_discovery;
mod neighbours;
mod rarp;
#[cfg(any(test, fuzzing))]
mod sample;
mod stale_dnat;
#[cfg(test)]
mod tests;
mod upstream_probes;
mod upstream_routers;

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Field, Message, PacketIn, PacketOut, port};
use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::{Id, Key, Model, Network, Node, Port, Record, RecordRef, Space};
use tokio::time::Instant;

use crate::compiler::{Compiler, Cookie};
use crate::pipeline::Punt;
use crate::pipeline::matching::clear_in_port;
use crate::pipeline::ports::Interface;
use crate::pipeline::register::{NETWORK, REASON, SLOT};
use crate::pipeline::stages::CONTROLLER_OUTPUT;
use announcer::Announcer;
use migration::Migrations;
use neighbours::Neighbours;
pub use upstream_probes::{UnansweredUpstream, UpstreamProbes};
use upstream_routers::UpstreamRouters;

/// What a responder may know, and where its packets go.
pub struct Context<'a> {
    pub compiler: &'a Compiler,
    pub leases: &'a Leases,
    pub is_connected: &'a dyn Fn(Id<Node>) -> bool,
    pub now: Instant,
    /// For each node's br-int.
    pub outgoing: Vec<(Id<Node>, Message)>,
}

impl<'a> Context<'a> {
    pub fn model(&self) -> &'a Model {
        self.compiler.model()
    }

    pub fn keyed<T: Record>(&self, key: u128) -> Option<&'a T> {
        self.model().get(self.model().holder(Space::keys(T::KIND).claim(Key(key as u32)))?.id()?)
    }

    /// The port that a punted packet was being filtered for.
    pub fn filtering_port(&self, node: Id<Node>, packet: &PacketIn) -> Option<&'a Port> {
        self.model().get(self.model().holder(Node::slots(node).claim(packet.metadata.get_bits(SLOT)))?.id()?)
    }

    pub fn send(&mut self, node: Id<Node>, frame: Vec<u8>, actions: Vec<Action>) {
        let packet = PacketOut { in_port: port::CONTROLLER, actions, packet: frame.into() };
        self.outgoing.push((node, Message::PacketOut(packet)));
    }

    /// Straight to the guest, past its filters.
    pub fn send_to_guest(&mut self, guest: &Port, frame: Vec<u8>) -> Option<()> {
        let binding = guest.node_binding().filter(|_| guest.admin_state_up)?;
        let output = Interface::of(&self.compiler.view(), binding.node, guest)?.output();
        self.send(
            binding.node,
            frame,
            vec![output, Action::load(SLOT, binding.slot), CONTROLLER_OUTPUT.resume()],
        );
        Some(())
    }
}

/// Puts back the registers that a packet had when it was punted.
pub(crate) fn resume(packet: &PacketIn) -> Vec<Action> {
    let is_register = |field| field == Field::Metadata || (Field::Reg0..=Field::Reg15).contains(&field);
    let registers = packet.metadata.entries().iter().filter(|entry| is_register(entry.field));
    registers.map(|entry| Action::set(entry.field, entry.value)).chain([clear_in_port()]).collect()
}

/// Takes the packet-ins with one of a feature's punt reasons, on the server that has the node's lease.
#[derive(Clone, Copy)]
pub struct PacketInHandler {
    pub reason: u8,
    pub handle: fn(&mut Context, Id<Node>, &PacketIn) -> Option<()>,
}

#[derive(Default)]
pub struct Responder {
    handlers: Vec<PacketInHandler>,
    neighbours: Neighbours,
    advertiser: dhcp::Advertiser,
    announcer: Announcer,
    migrations: Migrations,
    upstream_routers: UpstreamRouters,
    pub upstream_probes: UpstreamProbes,
}

impl Responder {
    pub fn unanswered_upstreams(&self, compiler: &Compiler, now: Instant) -> Vec<UnansweredUpstream> {
        self.upstream_probes.unanswered(&compiler.view(), &self.neighbours, now)
    }

    pub fn long_silent_upstreams(&self, compiler: &Compiler, now: Instant) -> BTreeSet<Id<Network>> {
        self.upstream_probes.long_silent(&compiler.view(), &self.neighbours, now)
    }

    pub fn new(handlers: Vec<PacketInHandler>) -> Self {
        Self { handlers, ..Self::default() }
    }

    pub fn answer(&mut self, context: &mut Context, node: Id<Node>, packet: &PacketIn) -> Option<()> {
        let model = context.model();
        // The flow that sent the packet names its port, whatever the packet itself claims.
        let named = Cookie(packet.cookie).record(model).and_then(|record| model.get::<Port>(record.id()?));
        let sender = named.filter(|sender| sender.node() == Some(node));
        let network: &Network = context.keyed(packet.metadata.get_bits(NETWORK))?;
        let reason = packet.metadata.get_bits(REASON) as u8;
        let Some(punt) = Punt::from_number(reason) else {
            let handler = self.handlers.iter().find(|handler| handler.reason == reason)?;
            return context.leases.owns(node).then(|| (handler.handle)(context, node, packet))?;
        };
        match punt {
            Punt::UpstreamAnswer => self.upstream_probes.receive(node, network, context.now),
            // Every server receives every packet-in, and any of them may have asked for a neighbour.
            punt if !matches!(punt, Punt::Heard | Punt::Advertised) && !context.leases.owns(node) => None,
            Punt::Dhcp4 | Punt::Dhcp6 | Punt::RouterSolicitation => {
                dhcp::answer(context, sender?, punt, &packet.packet)
            }
            Punt::Heard => {
                self.upstream_routers.snoop(context, network, &packet.packet);
                self.neighbours.receive(context, network, sender, &packet.packet)
            }
            Punt::Advertised => self.upstream_routers.receive(context, network, &packet.packet),
            Punt::Unresolved => self.neighbours.resolve(context, node, network, packet),
            Punt::Arrived => self.migrations.receive(named?, node),
            Punt::Stale => stale_dnat::flush(context, node, packet),
            Punt::TimeExceeded | Punt::PortUnreachable | Punt::TooBig | Punt::TooBigForTunnel => {
                icmp::send_error(context, node, network, packet, punt)
            }
        }
    }

    /// The flows of `record` were recomputed, or its place in the network may have changed.
    pub fn record_changed(&mut self, context: &Context, record: RecordRef) {
        self.neighbours.record_changed(context, record);
        self.announcer.record_changed(context, record);
        self.migrations.record_changed(context, record);
        self.upstream_routers.record_changed(context, record);
        self.upstream_probes.record_changed(context, record);
    }

    /// Does what is due, and returns when more will be.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        let answers = context.outgoing.len();
        let announcing = self.announcer.poll(context, &mut self.neighbours);
        let advertising = self.advertiser.poll(context);
        let soliciting = self.upstream_routers.poll(context);
        let probing = self.upstream_probes.poll(context);
        // Every server keeps the same schedule, and sends only on the nodes whose lease it has.
        context.outgoing.extract_if(answers.., |(node, _)| !context.leases.owns(*node)).for_each(drop);
        [
            self.neighbours.poll(context),
            announcing,
            advertising,
            soliciting,
            probing,
            self.migrations.poll(context),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn status_updates(&self) -> impl Iterator<Item = StatusUpdate> {
        self.neighbours
            .status_updates()
            .chain(self.migrations.status_updates())
            .chain(self.upstream_routers.status_updates())
    }
}
