//! One packet of a computed trace, from where it enters a node to where a marked packet would be held.

use deuteron_ofcontroller::operator::Entry;
use deuteron_ofcontroller::pipeline::live_trace::{
    Checkpoint, HIGHEST_PRIORITY, MAX_ROUTERS, OPEN_PORTS_PRIORITY,
};
use deuteron_ofcontroller::pipeline::register::REASON;
use deuteron_ofcontroller::pipeline::{Punt, Table};
use deuteron_openflow::{Field, Subfield};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Id, Node};

use crate::trace::context::HIDDEN_MAC;
use crate::trace::interpreter::{Disposition, Event, EventKind};
use crate::trace::packet::{Headers, Packet};

/// A checkpoint on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub node: Id<Node>,
    pub checkpoint: Checkpoint,
    /// The value of [`Checkpoint::detail`].
    pub detail: u128,
}

impl Point {
    pub fn new(node: Id<Node>, checkpoint: Checkpoint, bits: impl Fn(Subfield) -> u128) -> Self {
        Self { node, checkpoint, detail: checkpoint.detail().map_or(0, bits) }
    }

    /// Whether a marked packet goes no further, unless it is released.
    pub fn holds(self) -> bool {
        match self.checkpoint {
            Checkpoint::Entered | Checkpoint::ToTunnel => false,
            Checkpoint::Punted => self.detail == Punt::PortUnreachable as u128,
            _ => true,
        }
    }
}

/// A frame, and where it comes into a node.
#[derive(Clone)]
pub struct Start {
    pub entry: Entry,
    pub packet: Packet,
}

impl Start {
    fn of(lookup: &Event) -> Option<Self> {
        let EventKind::Lookup { switch, table: 0, .. } = lookup.kind else { return None };
        let patch = match switch.is_br_int() {
            true => None,
            false => Some(switch.port_to(&Attachment::Patch(Bridge::Integration))?.0),
        };
        let (bridge, in_port) =
            ((switch.node, switch.report.role.clone()), lookup.packet.get(Field::InPort) as u32);
        Some(Self { entry: Entry { bridge, in_port, patch }, packet: lookup.packet.clone() })
    }
}

#[derive(Clone, Default)]
pub struct Leg {
    pub is_reply: bool,
    /// `None` if the frame reaches no br-int, would not be held, or is hidden.
    pub start: Option<Start>,
    /// In order, each once.
    pub points: Vec<Point>,
    /// Where the packet is held, and its headers there. `None` if it vanishes, as into a dead tunnel.
    pub end: Option<(Point, Headers)>,
    /// It is for an address that the viewer may know nothing of.
    pub is_hidden: bool,
}

impl Leg {
    pub fn of(path: &[&Event], is_reply: bool) -> Self {
        let is_hidden = path.iter().any(|event| {
            matches!(event.kind, EventKind::End(Disposition::OtherProject))
                || event.packet.mac(Field::EthDst) == HIDDEN_MAC
        });
        let start = path.iter().find(|it| matches!(it.kind, EventKind::Lookup { .. })).filter(|_| !is_hidden);
        let mut leg =
            Self { is_reply, is_hidden, start: start.copied().and_then(Start::of), ..Self::default() };
        let first_ttl = start.map_or(0, |event| event.packet.get(Field::NwTtl));
        for (before, event) in [None].into_iter().chain(path.iter().copied().map(Some)).zip(path) {
            let Some(checkpoint) = checkpoint(before, event, first_ttl) else { continue };
            let point = Point::new(event.node, checkpoint, |bits| event.packet.bits(bits));
            if !leg.points.contains(&point) {
                leg.points.push(point);
            }
            leg.end = event.packet.headers().filter(|_| point.holds()).map(|headers| (point, headers));
            // A frame for another node is released to cross the provider network.
            if point.holds() && checkpoint != Checkpoint::ToPhysnet {
                break;
            }
        }
        // A foreign flow may take the packet past the flows that would hold it.
        let is_unheld = leg.end.is_none()
            && path
                .iter()
                .any(|it| matches!(it.kind, EventKind::End(Disposition::Guest(_) | Disposition::Service)));
        leg.start.take_if(|_| leg.points.is_empty() || is_unheld);
        leg
    }
}

/// Where a marked packet would be reported at this event.
fn checkpoint(before: Option<&Event>, event: &Event, first_ttl: u128) -> Option<Checkpoint> {
    let EventKind::Lookup { switch, flow, .. } = event.kind else { return None };
    if switch.report.role == Bridge::Tunnel {
        return before?.table().map(|_| Checkpoint::ToTunnel);
    }
    Some(match event.table()? {
        // The packet-out itself reports a guest's packet.
        Table::Classify if before.is_none() => Checkpoint::Entered,
        _ if flow.is_some_and(|foreign| foreign.priority > HIGHEST_PRIORITY) => return None,
        Table::Classify => Checkpoint::Entered,
        Table::ToPhysnet => Checkpoint::ToPhysnet,
        Table::Output => Checkpoint::Port,
        Table::FloodUnknown if flow.is_none_or(|it| it.priority < OPEN_PORTS_PRIORITY) => {
            Checkpoint::OpenPorts
        }
        Table::ServiceRate => Checkpoint::Service,
        Table::Drop => Checkpoint::Dropped,
        Table::Punt if event.packet.bits(REASON) == Punt::PortUnreachable as u128 => Checkpoint::Punted,
        Table::RouterIn if event.packet.get(Field::NwTtl) + u128::from(MAX_ROUTERS) <= first_ttl => {
            Checkpoint::HopLimit
        }
        _ => return None,
    })
}
