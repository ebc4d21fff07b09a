//! Packets for the controller. Each port, each router on its gateway and each project has a meter of its
//! own, so that none can starve another.

use deuteron_openflow::{Action, Controller, Meter, MeterUnit, PacketIn};
use deuteron_topology::{Id, Network, Node, NodeBinding, Port, Router, SLOTS, Scope};

use super::layout::IdRange;
use super::matching::{MatchExt, actions, any, on_network};
use super::ports::LivePort;
use super::register::{AT_GATEWAY, FROM_OUTSIDE, SENDER};
use super::{Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

const PORT_PACKETS_A_SECOND: u32 = 100;
const ROUTER_PACKETS_A_SECOND: u32 = 500;
/// The rate and the burst. A switch holds only 1,024 packet-ins of all projects.
const PROJECT_PACKETS: (u32, u32) = (1000, 250);

pub const SLOT_METERS: IdRange = IdRange {
    first: *SLOTS.start() as u32,
    last: *SLOTS.end() as u32,
    purpose: "The packet-ins of each port, and of each router on its gateway node.",
};
/// A meter of its own, so that no tenant's packet-ins can make a gateway look cut off.
pub const PROBE_METER: IdRange =
    IdRange::block(0x7fff, 0, "The upstream routers' answers to a gateway's probes.");
pub const PROJECT_METERS: IdRange = IdRange {
    first: (ProjectMeter::Requests as u32) << ProjectHash::BITS,
    last: ((ProjectMeter::OutsideFragmentBandwidth as u32 + 1) << ProjectHash::BITS) - 1,
    purpose: "Each project's packet-ins, packets for the service namespace, and fragments.",
};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
    rules.each(router);
    rules.each_held(network);
}

/// A project's number on switches: a hash of its id, which the project cannot choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProjectHash(u32);

/// The meters that a project has on a node. Each is the top of the meter's id.
#[derive(Clone, Copy)]
pub enum ProjectMeter {
    /// What its ports ask of the controller, such as their leases.
    Requests = 4,
    /// All its other packet-ins.
    Reports = 5,
    /// What its ports send to the service namespace.
    Services = 6,
    /// Solicitations for its routers' gateways, which anyone can send.
    Solicitations = 7,
    /// The fragments that go into its conntrack zones.
    Fragments = 8,
    /// The same, while it is throttled.
    ThrottledFragments = 9,
    /// Their bits.
    FragmentBandwidth = 10,
    /// The same three, for the zones of its floating IPs and gateways.
    OutsideFragments = 11,
    ThrottledOutsideFragments = 12,
    OutsideFragmentBandwidth = 13,
}

impl ProjectHash {
    const BITS: u32 = 28;

    pub fn of(project_id: &str) -> Self {
        Self(Id::<Self>::derived("project", project_id).uuid().as_u128() as u32 & ((1 << Self::BITS) - 1))
    }

    pub fn of_packet(packet: &PacketIn) -> Self {
        packet.userdata.first_chunk().map(|&bytes| Self(u32::from_be_bytes(bytes))).unwrap_or_default()
    }

    pub fn userdata(self) -> Vec<u8> {
        self.0.to_be_bytes().into()
    }

    pub fn meter(self, meter: ProjectMeter) -> u32 {
        (meter as u32) << Self::BITS | self.0
    }
}

pub fn is_meter(id: u32) -> bool {
    SLOTS.contains(&id.into())
        || id == PROBE_METER.first
        || [ProjectMeter::Requests as u32, ProjectMeter::Reports as u32].contains(&(id >> ProjectHash::BITS))
}

/// Adds a meter for packets a second, and returns the action that sends the controller what passes it.
pub fn metered_punt(
    flows: &mut FlowWriter,
    project: ProjectHash,
    meter: u32,
    (rate, burst): (u32, u32),
) -> Action {
    flows.meter(Meter::new(meter, MeterUnit::Pktps, rate, Some(burst)));
    Action::Controller(Controller {
        meter_id: Some(meter),
        userdata: project.userdata(),
        ..Default::default()
    })
}

fn punt_for_project(flows: &mut FlowWriter, project: ProjectHash, meter: ProjectMeter) -> [Action; 1] {
    [metered_punt(flows, project, project.meter(meter), PROJECT_PACKETS)]
}

enum Sender {
    Port,
    Router,
}

/// The slot's own meter drops the packet itself, so one that goes on afterwards passes only its project's.
fn allow(out: &mut Output, NodeBinding { node, slot }: NodeBinding, project: ProjectHash, sender: Sender) {
    let (rate, to_agent, next) = match sender {
        Sender::Port => (PORT_PACKETS_A_SECOND, Some(resubmit(Table::TooBigToAgent)), ProjectMeter::Requests),
        Sender::Router => (ROUTER_PACKETS_A_SECOND, None, ProjectMeter::Reports),
    };
    let (mut flows, sent) = (out.br_int(Scope::of(node)), || any().bits(SENDER, slot));
    let own = Meter::new(slot.into(), MeterUnit::Pktps, rate, Some(rate));
    let punt = punt_for_project(&mut flows, project, next);
    flows.metered_flow(Table::Punt, 100, sent(), own, actions![to_agent, punt]);
    let report = punt_for_project(&mut flows, project, ProjectMeter::Reports);
    flows.flow(Table::PuntCopy, 100, sent(), report);
}

pub fn allow_port(out: &mut Output, binding: NodeBinding, port: &Port) {
    allow(out, binding, ProjectHash::of(&port.meta.project_id), Sender::Port);
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    flows.flow(Table::Punt, 100, any().bits(SENDER, 0u8), [resubmit(Table::PuntCopy)]);
    // Whoever floods a floating IP must not use up what its guest's DHCP needs.
    flows.flow(
        Table::Punt,
        200,
        any().flagged(FROM_OUTSIDE).unflagged(AT_GATEWAY),
        [resubmit(Table::PuntCopy)],
    );
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    allow_port(out, NodeBinding { node: live.node, slot: live.slot }, port);
    Some(())
}

fn router(_: &View, router: &Router, out: &mut Output) -> Option<()> {
    let project = ProjectHash::of(&router.meta.project_id);
    for &binding in router.gateway_nodes() {
        allow(out, binding, project, Sender::Router);
    }
    Some(())
}

/// What comes by a tunnel or from a provider network passes the meter of the network's project.
fn network(_: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    let report =
        punt_for_project(&mut flows, ProjectHash::of(&network.meta.project_id), ProjectMeter::Reports);
    flows.flow(Table::PuntCopy, 100, on_network(network.key).bits(SENDER, 0u8), report);
    Some(())
}
