//! An interpreter of flows. It moves a frame through bridges, tunnels and provider networks, and records what
//! happens to each copy. No I/O.

mod actions;
mod conntrack;
mod copies;
mod links;

use std::collections::{BTreeSet, VecDeque};

use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::Table;
use deuteron_ofcontroller::pipeline::layout::Hook;
use deuteron_openflow::Flow;
use deuteron_topology::{Id, Network, Node, Port, RecordRef, TunnelType};

use super::context::Context;
use super::packet::{Headers, Packet};
use super::switch::{Drift, Switch, SwitchPort};
pub use conntrack::{Connection, Connections};
pub use copies::PacketCopy;

/// For all copies of a frame together. A switch allows 4,096 lookups to each pass.
const MAX_EVENTS: usize = 16_384;

pub struct Event<'a> {
    index: usize,
    /// For an event of a feature's copy, the index of the event at which that copy was made.
    pub copy: Option<usize>,
    /// The index of the previous event of the same packet.
    parent: Option<usize>,
    /// The number of earlier events of the same packet.
    pub depth: usize,
    pub node: Id<Node>,
    pub packet: Packet,
    pub kind: EventKind<'a>,
}

pub enum EventKind<'a> {
    Lookup {
        switch: &'a Switch,
        table: u8,
        flow: Option<&'a Flow>,
        drift: Option<Drift<'a>>,
    },
    Translated {
        before: Headers,
        is_reply: bool,
    },
    Tunnelled {
        kind: TunnelType,
        to: &'a Node,
    },
    /// The node has taken the frame from the physical network that carries this one.
    FromProviderNetwork(&'a Network),
    /// The controller would find the next hop at this port, or with `None` ask the provider network.
    NeighbourLookup(Option<&'a Port>),
    /// A feature has made a copy, to which the following events happen.
    Copied,
    End(Disposition<'a>),
}

/// A packet that conntrack has just translated.
pub struct Translation<'a> {
    pub packet: &'a Packet,
    pub before: Headers,
    pub is_reply: bool,
}

/// Where a copy leaves the switches. A copy that the flows drop has no disposition.
#[derive(Clone)]
pub enum Disposition<'a> {
    Guest(Id<Port>),
    /// It is on the physical network that carries this one, for any host there.
    ProviderNetwork(&'a Network),
    Service,
    /// It has reached what answers DHCP and router solicitations.
    Dhcp,
    /// It has left by a port that a feature added to the bridge, such as a tunnel to a host outside.
    FeaturePort(&'a SwitchPort),
    Controller,
    /// Its next hop belongs to a project that the viewer may not see.
    OtherProject,
    /// A router can find no next hop.
    Unanswered,
    LinkDown(Id<Port>),
    DeadTunnel(&'a Node),
    NoUplink(&'a Switch),
    Loop,
    /// Why the trace cannot tell.
    Unknown(String),
}

/// One copy of the frame, on one bridge.
#[derive(Clone)]
struct Pass<'a> {
    switch: &'a Switch,
    packet: Packet,
    last: Option<usize>,
    stack: Vec<u128>,
    nesting: usize,
    has_ended: bool,
}

pub struct Interpreter<'a> {
    context: &'a Context,
    /// Follows the flows that the controller wants, in place of those that the switches hold.
    as_wanted: bool,
    pub connections: Connections,
    /// The only nodes that a broadcast is followed to, so that not every switch must be read.
    pub flood_targets: BTreeSet<Id<Node>>,
    pub events: Vec<Event<'a>>,
    /// Each with the table that it starts in.
    waiting: VecDeque<(Pass<'a>, u8)>,
}

impl<'a> Interpreter<'a> {
    pub fn new(context: &'a Context, as_wanted: bool) -> Self {
        let (connections, flood_targets, events, waiting) = Default::default();
        Self { context, as_wanted, connections, flood_targets, events, waiting }
    }

    /// Moves every copy as far as it goes.
    pub fn finish(&mut self) {
        while let Some((mut pass, table)) = self.waiting.pop_front() {
            self.run_table(&mut pass, table);
        }
    }

    /// Each place where the packet leaves the switches, with the index of its event.
    pub fn ends(&self) -> impl Iterator<Item = (usize, &Event<'a>, &Disposition<'a>)> {
        self.ends_with_copies().filter(|(_, event, _)| event.copy.is_none())
    }

    /// As [`ends`](Self::ends), with those of the features' copies.
    pub fn ends_with_copies(&self) -> impl Iterator<Item = (usize, &Event<'a>, &Disposition<'a>)> {
        self.events.iter().enumerate().filter_map(|(index, event)| match &event.kind {
            EventKind::End(disposition) => Some((index, event, disposition)),
            _ => None,
        })
    }

    /// All that happened to one copy, up to this event.
    pub fn path(&self, last: usize) -> Vec<&Event<'a>> {
        let back = std::iter::successors(self.events.get(last), |event| self.events.get(event.parent?));
        let mut path: Vec<_> = back.collect();
        path.reverse();
        path
    }

    fn note(
        &mut self,
        parent: Option<usize>,
        node: Id<Node>,
        packet: &Packet,
        kind: EventKind<'a>,
    ) -> Option<usize> {
        // One more than the limit, to say that it was reached.
        let kind = match self.events.len() {
            MAX_EVENTS => EventKind::End(Disposition::Loop),
            count if count > MAX_EVENTS => return parent,
            _ => kind,
        };
        let depth = parent.map_or(0, |parent| self.events[parent].depth + 1);
        let index = self.events.len();
        let is_new_copy = matches!(kind, EventKind::Copied);
        let copy = if is_new_copy { Some(index) } else { parent.and_then(|it| self.events[it].copy) };
        self.events.push(Event { index, copy, parent, depth, node, packet: packet.clone(), kind });
        Some(index)
    }

    fn is_exhausted(&self) -> bool {
        self.events.len() > MAX_EVENTS
    }

    fn step(&mut self, pass: &mut Pass<'a>, kind: EventKind<'a>) {
        pass.last = self.note(pass.last, pass.switch.node, &pass.packet, kind);
    }

    /// Records that a copy leaves the switch. The remaining actions still run.
    fn emit(&mut self, pass: &Pass<'a>, disposition: Disposition<'a>) {
        self.note(pass.last, pass.switch.node, &pass.packet, EventKind::End(disposition));
    }

    fn end(&mut self, pass: &mut Pass<'a>, disposition: Disposition<'a>) {
        self.emit(pass, disposition);
        pass.has_ended = true;
    }

    fn start(&mut self, switch: &'a Switch, packet: Packet, last: Option<usize>, table: u8) {
        if !self.is_exhausted() && self.waiting.len() < MAX_EVENTS {
            let pass = Pass { switch, packet, last, stack: Vec::new(), nesting: 0, has_ended: false };
            self.waiting.push_back((pass, table));
        }
    }
}

impl<'a> Event<'a> {
    /// The table of br-int that this looked the packet up in.
    pub fn table(&self) -> Option<Table> {
        let EventKind::Lookup { switch, table, .. } = self.kind else { return None };
        Table::ALL.iter().copied().find(|&known| switch.is_br_int() && known as u8 == table)
    }

    /// Whether this is a lookup in that table of br-int, which may be a feature's.
    pub fn is_in(&self, table: impl Into<u8>) -> bool {
        matches!(self.kind, EventKind::Lookup { switch, table: own, .. } if switch.is_br_int() && own == table.into())
    }

    /// Whether this lookup matched a flow that a feature added to br-int through `hook`.
    pub fn is_at(&self, hook: Hook) -> bool {
        self.flow().is_some_and(|flow| self.is_in(flow.table) && hook.owns(flow))
    }

    pub fn flow(&self) -> Option<&'a Flow> {
        if let EventKind::Lookup { flow, .. } = self.kind { flow } else { None }
    }

    pub fn drift(&self) -> Option<(&'a Switch, Drift<'a>)> {
        let EventKind::Lookup { switch, drift, .. } = self.kind else { return None };
        Some((switch, drift.filter(|_| self.copy.is_none())?))
    }
}

impl Context {
    /// The record in the cookie of the flow that the event matched.
    pub fn record_of(&self, event: &Event) -> Option<RecordRef> {
        Cookie(event.flow()?.cookie).record(&self.model)
    }
}
