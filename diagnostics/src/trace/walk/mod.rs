//! An interpreter of flows. It moves a frame through bridges, tunnels and wires, and writes down what
//! happens to each copy. No I/O.

mod actions;
mod conntrack;
mod headers;
mod links;
mod packet;
mod switch;

use std::collections::{BTreeSet, VecDeque};

use deuteron_openflow::Flow;
use deuteron_topology::{Id, Network, Node, Port, TunnelType};

use super::scene::Scene;
pub use conntrack::{Connection, Connections};
pub use headers::{Headers, Transport};
pub use packet::Packet;
pub use switch::{Deviation, Switch};

/// For all copies of a frame together. A switch allows 4,096 lookups to each pass.
const MAX_EVENTS: usize = 16_384;

pub struct Event<'a> {
    /// The index of what last happened to this copy.
    parent: Option<usize>,
    /// How much has happened to it.
    pub depth: usize,
    pub node: Id<Node>,
    pub packet: Packet,
    pub what: What<'a>,
}

pub enum What<'a> {
    Lookup {
        switch: &'a Switch,
        table: u8,
        flow: Option<&'a Flow>,
        deviation: Option<Deviation<'a>>,
    },
    Translated {
        before: Headers,
        is_reply: bool,
    },
    Tunnelled {
        kind: TunnelType,
        to: &'a Node,
    },
    /// The node has taken the frame from the wire of this network.
    Heard(&'a Network),
    /// The controller would find the next hop at this port, or else must hope for a host on the wire.
    Sought(Option<&'a Port>),
    End(Fate<'a>),
}

/// Where a copy leaves the switches. One that flows drop has no fate; it just goes no further.
#[derive(Clone)]
pub enum Fate<'a> {
    Guest(Id<Port>),
    /// It is on the wire of this network, for any host there.
    Wire(&'a Network),
    Service,
    Controller,
    /// Its next hop is none of the viewer's business.
    Stranger,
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

pub struct Walk<'a> {
    scene: &'a Scene,
    /// Follows the flows that the controller wants, in place of those that the switches hold.
    as_wanted: bool,
    pub connections: Connections,
    /// The only nodes that a broadcast is followed to, so that not every switch must be read.
    pub audience: BTreeSet<Id<Node>>,
    pub events: Vec<Event<'a>>,
    /// Each with the table that it starts in.
    waiting: VecDeque<(Pass<'a>, u8)>,
}

impl<'a> Walk<'a> {
    pub fn new(scene: &'a Scene, as_wanted: bool) -> Self {
        let (connections, audience, events, waiting) = Default::default();
        Self { scene, as_wanted, connections, audience, events, waiting }
    }

    /// Moves every copy as far as it goes.
    pub fn finish(&mut self) {
        while let Some((mut pass, table)) = self.waiting.pop_front() {
            self.run_table(&mut pass, table);
        }
    }

    /// Each fate, with the index of its event.
    pub fn ends(&self) -> impl Iterator<Item = (usize, &Event<'a>, &Fate<'a>)> {
        self.events.iter().enumerate().filter_map(|(index, event)| match &event.what {
            What::End(fate) => Some((index, event, fate)),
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
        what: What<'a>,
    ) -> Option<usize> {
        // One more than the limit, to say that it was reached.
        let what = match self.events.len() {
            MAX_EVENTS => What::End(Fate::Loop),
            count if count > MAX_EVENTS => return parent,
            _ => what,
        };
        let depth = parent.map_or(0, |parent| self.events[parent].depth + 1);
        self.events.push(Event { parent, depth, node, packet: packet.clone(), what });
        Some(self.events.len() - 1)
    }

    fn is_exhausted(&self) -> bool {
        self.events.len() > MAX_EVENTS
    }

    fn step(&mut self, pass: &mut Pass<'a>, what: What<'a>) {
        pass.last = self.note(pass.last, pass.switch.node, &pass.packet, what);
    }

    /// A copy meets its fate, and the pass goes on.
    fn emit(&mut self, pass: &Pass<'a>, fate: Fate<'a>) {
        self.note(pass.last, pass.switch.node, &pass.packet, What::End(fate));
    }

    fn end(&mut self, pass: &mut Pass<'a>, fate: Fate<'a>) {
        self.emit(pass, fate);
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
    pub fn table(&self) -> Option<deuteron_ofcontroller::pipeline::Table> {
        let What::Lookup { switch, table, .. } = self.what else { return None };
        deuteron_ofcontroller::pipeline::Table::ALL
            .iter()
            .copied()
            .find(|&known| switch.is_br_int() && known as u8 == table)
    }

    pub fn flow(&self) -> Option<&'a Flow> {
        if let What::Lookup { flow, .. } = self.what { flow } else { None }
    }

    pub fn deviation(&self) -> Option<(&'a Switch, Deviation<'a>)> {
        let What::Lookup { switch, deviation, .. } = self.what else { return None };
        Some((switch, deviation?))
    }
}
