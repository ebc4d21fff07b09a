//! What the controller itself says on the networks. All of it can wait out an absent controller.
//! No I/O: packets and the time come in, and packets go out.

mod advertisement;
mod announcer;
mod arrivals;
mod dhcp4;
mod dhcp4_message;
mod dhcp6;
mod directory;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod icmp;
mod neighbours;
mod packet_log;
mod rejection;
mod relearning;
#[cfg(any(test, fuzzing))]
mod sample;
mod stale;
#[cfg(test)]
mod tests;
mod upstream;
mod voice;

use deuteron_openflow::{Action, Field, Message, PacketIn, PacketOut, port};
use deuteron_protocol::{Leases, StatusUpdate};
use deuteron_topology::{Id, Key, Model, Network, Node, Port, Record, RecordRef, Space};
use tokio::time::Instant;

use crate::compiler::{Compiler, Cookie};
use crate::pipeline::register::{NETWORK, REASON, SLOT};
use crate::pipeline::{Interface, Punt, forget_in_port};
use announcer::Announcer;
use arrivals::Arrivals;
use neighbours::Neighbours;
use upstream::Upstreams;

/// What a responder may know, and where its packets go.
pub struct Context<'a> {
    pub compiler: &'a Compiler,
    pub duties: &'a Leases,
    pub is_connected: &'a dyn Fn(Id<Node>) -> bool,
    pub now: Instant,
    /// For each node's br-int.
    pub outgoing: Vec<(Id<Node>, Message)>,
}

impl<'a> Context<'a> {
    fn model(&self) -> &'a Model {
        self.compiler.model()
    }

    fn keyed<T: Record>(&self, key: u128) -> Option<&'a T> {
        self.model().get(self.model().holder(Space::keys(T::KIND).claim(Key(key as u32)))?.id()?)
    }

    /// The port that a punted packet was being filtered for.
    fn filtering_port(&self, node: Id<Node>, packet: &PacketIn) -> Option<&'a Port> {
        self.model().get(self.model().holder(Node::slots(node).claim(packet.metadata.get_bits(SLOT)))?.id()?)
    }

    fn send(&mut self, node: Id<Node>, frame: Vec<u8>, actions: Vec<Action>) {
        let packet = PacketOut { in_port: port::CONTROLLER, actions, packet: frame.into() };
        self.outgoing.push((node, Message::PacketOut(packet)));
    }

    /// Straight to the guest, past its filters.
    fn send_to_guest(&mut self, guest: &Port, frame: Vec<u8>) -> Option<()> {
        let node = guest.node().filter(|_| guest.admin_state_up)?;
        self.send(node, frame, vec![Interface::of(&self.compiler.view(), node, guest)?.output()]);
        Some(())
    }
}

/// Puts back the registers that a packet had when it was punted.
fn resume(packet: &PacketIn) -> Vec<Action> {
    let is_register = |field| field == Field::Metadata || (Field::Reg0..=Field::Reg15).contains(&field);
    let registers = packet.metadata.entries().iter().filter(|entry| is_register(entry.field));
    registers.map(|entry| Action::set(entry.field, entry.value)).chain([forget_in_port()]).collect()
}

/// Whether the network has DHCP ports, and all of them are down.
fn is_dhcp_disabled(model: &Model, network: &Network) -> bool {
    model.referrers::<Port>(Network::dhcp_ports(network.id)).map(|port| port.admin_state_up).max()
        == Some(false)
}

#[derive(Default)]
pub struct Responder {
    neighbours: Neighbours,
    announcer: Announcer,
    arrivals: Arrivals,
    upstreams: Upstreams,
}

impl Responder {
    pub fn answer(&mut self, context: &mut Context, node: Id<Node>, packet: &PacketIn) -> Option<()> {
        let (settings, model) = (context.compiler.settings(), context.model());
        // The flow that sent the packet names its port, whatever the packet itself claims.
        let named = Cookie(packet.cookie).record(model).and_then(|record| model.get::<Port>(record.id()?));
        let sender = named.filter(|sender| sender.node() == Some(node));
        let network: &Network = context.keyed(packet.metadata.get_bits(NETWORK))?;
        let reason = packet.metadata.get_bits(REASON);
        match *Punt::ALL.iter().find(|&&punt| punt as u128 == reason)? {
            // Every server hears every packet. Any of them may have asked for a neighbour.
            punt if !matches!(punt, Punt::Heard | Punt::Advertised) && !context.duties.owns(node) => None,
            Punt::Dhcp4 | Punt::Dhcp6 if is_dhcp_disabled(model, network) => None,
            Punt::Dhcp4 => {
                context.send_to_guest(sender?, dhcp4::answer(settings, model, sender?, &packet.packet)?)
            }
            Punt::Dhcp6 => {
                context.send_to_guest(sender?, dhcp6::answer(settings, model, sender?, &packet.packet)?)
            }
            Punt::RouterSolicitation => advertisement::advertise(context, sender?).map(drop),
            Punt::Heard => {
                self.upstreams.hear_claim(context, network, &packet.packet);
                self.neighbours.hear(context, network, sender, &packet.packet)
            }
            Punt::Advertised => self.upstreams.hear(context, network, &packet.packet),
            Punt::Unresolved => self.neighbours.resolve(context, node, network, packet),
            Punt::Arrived => self.arrivals.hear(named?, node),
            Punt::Rejected => rejection::answer(context, node, packet),
            Punt::Logged => packet_log::write(context, node, packet),
            Punt::Stale => stale::flush(context, node, packet),
            trouble => icmp::complain(context, node, network, packet, trouble),
        }
    }

    /// The flows of `record` were recomputed, or its place in the network may have changed.
    pub fn notice(&mut self, context: &Context, record: RecordRef) {
        self.neighbours.notice(context, record);
        self.announcer.notice(context, record);
        self.arrivals.notice(context, record);
        self.upstreams.notice(context, record);
    }

    /// Does what is due, and returns when more will be.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        let answers = context.outgoing.len();
        let announcing = self.announcer.poll(context, &mut self.neighbours);
        let soliciting = self.upstreams.poll(context);
        // Every server keeps the same schedule, and speaks on its own nodes.
        context.outgoing.extract_if(answers.., |(node, _)| !context.duties.owns(*node)).for_each(drop);
        [self.neighbours.poll(context), announcing, soliciting, self.arrivals.poll(context)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn findings(&self) -> impl Iterator<Item = StatusUpdate> {
        self.neighbours.findings().chain(self.arrivals.findings()).chain(self.upstreams.findings())
    }
}
