//! Reports where the marked packet of a live trace passes, and holds it before it can reach a guest or leave the
//! cloud.
//!
//! The mark must survive NAT, tunnels, VLANs and QoS, so it is in the IP header: ECN says "congestion experienced",
//! and the TTL is one that no system's packets come near. Anyone can forge it, but such a packet reaches nobody,
//! and its reports pass its project's meter.

use deuteron_openflow::{Action, Field, Flow, Match, PacketIn, Subfield};
use deuteron_topology::{Family, Node, Scope};

use super::matching::{MatchExt, actions, any, clear, set_flag};
use super::register::{CHECKPOINT, ENTERED, REASON, RELEASED, REMOTE, REPORTED, SLOT, TTL_RANGE, TTL_READ};
use super::{Table, resubmit};
use crate::compiler::{Output, Rules, View};

const CONGESTION_EXPERIENCED: u8 = 3;
const FIRST_TTL: u8 = 175;
/// One more router would take the TTL out of the range.
const LAST_TTL: u8 = 160;
pub const MAX_ROUTERS: u8 = FIRST_TTL - LAST_TTL;
/// Above every other flow, and every hook.
const PRIORITY: u16 = 4000;
/// Only the flow for open ports is below this one in its table. It sends straight to their interfaces.
pub const OPEN_PORTS_PRIORITY: u16 = 101;

/// Where on br-int a marked packet is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// Some flow has punted it, for the reason in [`REASON`].
    Punted = 0,
    Entered = 1,
    ToTunnel = 2,
    ToPhysnet = 3,
    Port = 4,
    OpenPorts = 5,
    Service = 6,
    Dropped = 7,
    HopLimit = 8,
}

impl Checkpoint {
    /// `None` unless the packet is marked.
    pub fn of(packet: &PacketIn) -> Option<Self> {
        use Checkpoint::*;
        let number = is_marked(&packet.metadata).then(|| packet.metadata.get_bits(CHECKPOINT))?;
        let all = [Punted, Entered, ToTunnel, ToPhysnet, Port, OpenPorts, Service, Dropped, HopLimit];
        all.into_iter().find(|&it| it as u128 == number)
    }

    /// The bits that say which port it is, or why the packet ends.
    pub fn detail(self) -> Option<Subfield> {
        match self {
            Self::Port => Some(SLOT),
            Self::Dropped | Self::Punted => Some(REASON),
            _ => None,
        }
    }

    fn report(self) -> Action {
        Action::Clone(vec![Action::load(CHECKPOINT, self as u8), resubmit(Table::PuntCopy)])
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
        let unmark = [Action::set(Field::IpEcn, 0u8), Action::set(Field::NwTtl, 64u8), clear(TTL_RANGE)];
        Some(actions![unmark, resubmit(table)])
    }
}

pub fn mark() -> [Action; 2] {
    [Action::set(Field::IpEcn, CONGESTION_EXPERIENCED), Action::set(Field::NwTtl, FIRST_TTL)]
}

pub fn marked() -> Match {
    any().bits(TTL_RANGE, FIRST_TTL >> 4)
}

fn is_marked(fields: &Match) -> bool {
    fields.get_bits(TTL_RANGE) == (FIRST_TTL >> 4).into()
}

/// Whether no traffic depends on this flow, since it is only for live traces.
pub fn owns(flow: &Flow) -> bool {
    is_marked(&flow.matches) || flow.table == u8::from(Table::Classify) && flow.priority == PRIORITY
}

pub fn register(rules: &mut Rules) {
    rules.each(node);
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    for family in Family::BOTH {
        // Other packets' TTLs are not read, so they do not split the datapath's flows.
        let congested = any().ip(family).with(Field::IpEcn, CONGESTION_EXPERIENCED).unflagged(TTL_READ);
        let read_ttl = Action::copy(Subfield::new(Field::NwTtl, 4, 4), TTL_RANGE);
        flows.flow(
            Table::Classify,
            PRIORITY,
            congested,
            [set_flag(TTL_READ), read_ttl, resubmit(Table::Classify)],
        );

        let with_ttl = |ttl: u8| marked().ip(family).with(Field::NwTtl, ttl);
        flows.flow(Table::RouterIn, PRIORITY, with_ttl(LAST_TTL), [Checkpoint::HopLimit.report()]);
        // A router's answer to a ping starts with a TTL of its own.
        let mark_again = [Action::set(Field::NwTtl, FIRST_TTL), resubmit(Table::L2Lookup)];
        flows.flow(Table::L2Lookup, PRIORITY, with_ttl(64), mark_again);
    }
    // The report comes last, because its meter depends on the packet's network. An exit or a length check skips it.
    let enter = [set_flag(ENTERED), resubmit(Table::Classify), Checkpoint::Entered.report()];
    flows.flow(Table::Classify, PRIORITY + 1, marked().unflagged(ENTERED), enter);

    let unreported = || marked().unflagged(REPORTED);
    for (table, packets) in
        [(Table::Transport, unreported().unflagged(REMOTE)), (Table::ToGateway, unreported())]
    {
        let onward = [Checkpoint::ToTunnel.report(), set_flag(REPORTED), resubmit(table), clear(REPORTED)];
        flows.flow(table, PRIORITY, packets, onward);
    }

    flows.flow(Table::ToPhysnet, PRIORITY, marked().unflagged(RELEASED), [Checkpoint::ToPhysnet.report()]);
    flows.flow(Table::Output, PRIORITY, marked(), [Checkpoint::Port.report()]);
    flows.flow(Table::FloodUnknown, OPEN_PORTS_PRIORITY, marked(), [Checkpoint::OpenPorts.report()]);
    flows.flow(Table::Flood, PRIORITY, marked(), []);
    // The flow that runs this table would go on to send the packet.
    flows.flow(Table::ServiceRate, PRIORITY, marked(), [Checkpoint::Service.report(), Action::Exit]);
    flows.flow(Table::Drop, PRIORITY, marked(), [Checkpoint::Dropped.report()]);
    Some(())
}
