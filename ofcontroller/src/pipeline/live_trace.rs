//! Reports where the marked packet of a live trace passes, and holds it before it can reach a guest or leave the
//! cloud.
//!
//! Between nodes the mark must survive NAT, tunnels, VLANs and QoS, so it is in the IP header: ECN says "congestion
//! experienced", and the TTL is one that no system's packets come near. It counts only on a packet that comes from
//! another bridge, and is taken off what guests send.

use deuteron_openflow::{
    Action, Controller, Field, Flow, Match, Meter, MeterUnit, Multipath, PacketIn, Subfield,
};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Node, Scope};

use super::layout::IdRange;
use super::matching::{MatchExt, actions, any, clear, set_flag};
use super::punt::ProjectHash;
use super::register::{HOP, MARKED, REASON, RELEASED, REMOTE, REPORTED, SLOT, TTL_RANGE, TTL_READ};
use super::{Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

const CONGESTION_EXPERIENCED: u8 = 3;
const ECN_CAPABLE: u8 = 2;
const FIRST_TTL: u8 = 175;
/// One more router would take the TTL out of the range.
const LAST_TTL: u8 = 160;
pub const MAX_ROUTERS: u8 = FIRST_TTL - LAST_TTL;
/// Above every other flow, and every hook.
const PRIORITY: u16 = 4000;
pub const HIGHEST_PRIORITY: u16 = PRIORITY + 1;
/// Only the flow for open ports is below this one in its table. It sends straight to their interfaces.
pub const OPEN_PORTS_PRIORITY: u16 = 101;

/// Hosts on a provider network can forge the mark, so these reports share a meter with nothing else.
pub const METER: IdRange = IdRange::block(0x7ffe, 0, "The reports of live traces' packets.");
pub const REPORTS_A_SECOND: u32 = 500;

/// Where on br-int a marked packet is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    Entered,
    ToTunnel,
    ToPhysnet,
    Port,
    OpenPorts,
    Service,
    Dropped,
    HopLimit,
    /// Some other flow has punted it, for the reason in [`REASON`].
    Punted,
}

impl Checkpoint {
    /// `None` unless the packet is marked.
    pub fn of(packet: &PacketIn) -> Option<Self> {
        use Checkpoint::*;
        let all = [Entered, ToTunnel, ToPhysnet, Port, OpenPorts, Service, Dropped, HopLimit];
        let own = || all.into_iter().find(|it| packet.userdata[..] == it.userdata()[..]).unwrap_or(Punted);
        is_marked(&packet.metadata).then(own)
    }

    /// The bits that say which port it is, or why the packet ends.
    pub fn detail(self) -> Option<Subfield> {
        match self {
            Self::Port => Some(SLOT),
            Self::Dropped | Self::Punted => Some(REASON),
            _ => None,
        }
    }

    fn userdata(self) -> Vec<u8> {
        [ProjectHash::of("/live traces").userdata(), vec![self as u8]].concat()
    }

    fn report(self) -> Action {
        Action::Controller(Controller {
            meter_id: Some(METER.first),
            userdata: self.userdata(),
            ..Default::default()
        })
    }

    /// Lets a packet that was held here go on with its mark, given its registers. It is then held again further on.
    pub fn pass(self) -> Option<Vec<Action>> {
        (self == Self::ToPhysnet).then(|| vec![set_flag(RELEASED), resubmit(Table::ToPhysnet)])
    }

    /// Lets a packet that was held here go on as any other, given its registers.
    pub fn deliver(self) -> Option<Vec<Action>> {
        let table = match self {
            Self::ToPhysnet => Table::ToPhysnet,
            Self::Port => Table::Output,
            Self::OpenPorts => Table::FloodUnknown,
            _ => return None,
        };
        Some(vec![
            Action::set(Field::IpEcn, 0u8),
            Action::set(Field::NwTtl, 64u8),
            clear(MARKED),
            resubmit(table),
        ])
    }
}

/// Marks a packet-out's packet. It then goes to br-int by `patch`, or else is on br-int already.
pub fn inject(patch: Option<u32>) -> Vec<Action> {
    let onward =
        patch.map_or_else(|| actions![set_flag(TTL_READ), enter()], |patch| vec![Action::Output(patch)]);
    actions![Action::set(Field::IpEcn, CONGESTION_EXPERIENCED), Action::set(Field::NwTtl, FIRST_TTL), onward]
}

fn enter() -> [Action; 3] {
    [set_flag(MARKED), Checkpoint::Entered.report(), resubmit(Table::Classify)]
}

/// Hashes into [`HOP`]. A marked packet gets the first choice, which is the one that its trace has checked.
pub fn hash(multipath: Multipath) -> [Action; 2] {
    [Action::Multipath(multipath), resubmit(Table::FirstChoice)]
}

pub fn marked() -> Match {
    any().flagged(MARKED)
}

fn is_marked(fields: &Match) -> bool {
    fields.get_bits(MARKED) != 0
}

/// Whether this flow of br-int is only for live traces, so that no traffic depends on it.
pub fn owns(flow: &Flow) -> bool {
    is_marked(&flow.matches)
        || flow.priority >= PRIORITY
            && [Table::Classify, Table::PortSecurity].map(u8::from).contains(&flow.table)
}

pub fn register(rules: &mut Rules) {
    rules.each(node);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    flows.meter(Meter::new(METER.first, MeterUnit::Pktps, REPORTS_A_SECOND, Some(REPORTS_A_SECOND)));
    let bridges = node.facts.bridge_mappings.keys().cloned().map(Bridge::Physical).chain([Bridge::Tunnel]);
    for patch in
        bridges.filter_map(|it| view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(it)))
    {
        let arriving = any().with(Field::InPort, patch).bits(TTL_RANGE, FIRST_TTL >> 4).unflagged(MARKED);
        flows.flow(Table::Classify, HIGHEST_PRIORITY, arriving, enter());
    }
    Family::BOTH.into_iter().for_each(|family| ip_header(&mut flows, family));
    checkpoints(&mut flows);
    Some(())
}

fn ip_header(flows: &mut FlowWriter, family: Family) {
    // Other packets' TTLs are not read, so they do not split the datapath's flows.
    let congested = any().ip(family).with(Field::IpEcn, CONGESTION_EXPERIENCED).unflagged(TTL_READ);
    let read_ttl = Action::copy(Subfield::new(Field::NwTtl, 4, 4), TTL_RANGE);
    flows.flow(
        Table::Classify,
        PRIORITY,
        congested,
        [set_flag(TTL_READ), read_ttl, resubmit(Table::Classify)],
    );
    // Every TTL from 160 up, since routers could bring a higher one down into the range.
    for (value, mask) in [(0b1010u32, 0b1110u32), (0b1100, 0b1100)] {
        let forged =
            any().ip(family).masked(TTL_RANGE.field, value << TTL_RANGE.offset, mask << TTL_RANGE.offset);
        let unmark =
            [Action::set(Field::IpEcn, ECN_CAPABLE), clear(TTL_RANGE), resubmit(Table::PortSecurity)];
        flows.flow(Table::PortSecurity, PRIORITY, forged, unmark);
    }

    let with_ttl = |ttl: u8| marked().ip(family).with(Field::NwTtl, ttl);
    flows.flow(Table::RouterIn, PRIORITY, with_ttl(LAST_TTL), [Checkpoint::HopLimit.report()]);
    // A router's answer to a ping starts with a TTL of its own.
    flows.flow(
        Table::L2Lookup,
        PRIORITY,
        with_ttl(64),
        [Action::set(Field::NwTtl, FIRST_TTL), resubmit(Table::L2Lookup)],
    );
}

fn checkpoints(flows: &mut FlowWriter) {
    let unreported = || marked().unflagged(REPORTED);
    for (table, packets) in
        [(Table::Transport, unreported().unflagged(REMOTE)), (Table::ToGateway, unreported())]
    {
        let onward = [Checkpoint::ToTunnel.report(), set_flag(REPORTED), resubmit(table), clear(REPORTED)];
        flows.flow(table, PRIORITY, packets, onward);
    }
    flows.flow(Table::FirstChoice, PRIORITY, marked(), [clear(HOP)]);

    flows.flow(Table::ToPhysnet, PRIORITY, marked().unflagged(RELEASED), [Checkpoint::ToPhysnet.report()]);
    flows.flow(Table::Output, PRIORITY, marked(), [Checkpoint::Port.report()]);
    flows.flow(Table::FloodUnknown, OPEN_PORTS_PRIORITY, marked(), [Checkpoint::OpenPorts.report()]);
    flows.flow(Table::Flood, PRIORITY, marked(), []);
    // The flow that runs this table would go on to send the packet.
    flows.flow(Table::ServiceRate, PRIORITY, marked(), [Checkpoint::Service.report(), Action::Exit]);
    flows.flow(Table::Drop, PRIORITY, marked(), [Checkpoint::Dropped.report()]);
}
