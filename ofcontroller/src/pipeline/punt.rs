//! Packets for the controller. Each port, each router on its gateway and each project has a meter of its
//! own, so that none can starve another.

use deuteron_openflow::{Action, Controller, Meter, MeterUnit, PacketIn};
use deuteron_topology::{Id, Network, Node, NodeBinding, Port, Router, SLOTS, Scope};

use super::matching::{MatchExt, any, on_network};
use super::register::{AT_GATEWAY, FROM_OUTSIDE, SENDER};
use super::switching::LivePort;
use super::{Table, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

const PORT_PACKETS_A_SECOND: u32 = 100;
const ROUTER_PACKETS_A_SECOND: u32 = 500;
/// The rate and the burst. A switch holds only 1,024 packet-ins of all projects.
const PROJECT_PACKETS: (u32, u32) = (1000, 250);

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
    rules.each(router);
    rules.each_held(network);
}

/// A project's number on switches: a hash of its id, which the project cannot choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Share(u32);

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

impl Share {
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
        || [ProjectMeter::Requests as u32, ProjectMeter::Reports as u32].contains(&(id >> Share::BITS))
}

/// Adds a meter for packets a second, and returns the action that sends the controller what passes it.
pub fn through(page: &mut FlowWriter, share: Share, meter: u32, (rate, burst): (u32, u32)) -> Action {
    page.meter(Meter::new(meter, MeterUnit::Pktps, rate, Some(burst)));
    Action::Controller(Controller { meter_id: Some(meter), userdata: share.userdata(), ..Default::default() })
}

fn through_project(page: &mut FlowWriter, share: Share, meter: ProjectMeter) -> [Action; 1] {
    [through(page, share, share.meter(meter), PROJECT_PACKETS)]
}

/// The slot's own meter drops the packet itself, so one that goes on afterwards passes only its project's.
fn allow(
    out: &mut Output,
    NodeBinding { node, slot }: NodeBinding,
    share: Share,
    rate: u32,
    next: ProjectMeter,
) {
    let (mut page, sent) = (out.br_int(Scope::of(node)), || any().bits(SENDER, slot));
    let own = Meter::new(slot.into(), MeterUnit::Pktps, rate, Some(rate));
    let punt = through_project(&mut page, share, next);
    page.metered_flow(Table::Punt, 100, sent(), own, punt);
    let report = through_project(&mut page, share, ProjectMeter::Reports);
    page.flow(Table::Report, 100, sent(), report);
}

pub fn allow_port(out: &mut Output, node_binding: NodeBinding, port: &Port) {
    allow(out, node_binding, Share::of(&port.meta.project_id), PORT_PACKETS_A_SECOND, ProjectMeter::Requests);
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    page.flow(Table::Punt, 100, any().bits(SENDER, 0u8), [run(Table::Report)]);
    // Whoever floods a floating IP must not use up what its guest's DHCP needs.
    page.flow(Table::Punt, 200, any().flagged(FROM_OUTSIDE).unflagged(AT_GATEWAY), [run(Table::Report)]);
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    allow_port(out, NodeBinding { node: live.node, slot: live.slot }, port);
    Some(())
}

fn router(_: &View, router: &Router, out: &mut Output) -> Option<()> {
    let share = Share::of(&router.meta.project_id);
    for &node_binding in router.gateway_nodes() {
        allow(out, node_binding, share, ROUTER_PACKETS_A_SECOND, ProjectMeter::Reports);
    }
    Some(())
}

/// A network's project pays for what comes by tunnel or wire.
fn network(_: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    let report = through_project(&mut page, Share::of(&network.meta.project_id), ProjectMeter::Reports);
    page.flow(Table::Report, 100, on_network(network.key).bits(SENDER, 0u8), report);
    Some(())
}
