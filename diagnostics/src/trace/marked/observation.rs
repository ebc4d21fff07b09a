//! What the switches have reported of one leg's packet, and how that compares with the computed leg.

use deuteron_ofcontroller::operator::Sighting;
use deuteron_ofcontroller::pipeline::live_trace::Checkpoint;
use deuteron_ofcontroller::pipeline::register::{FLOODING, NETWORK};
use deuteron_openflow::Field;
use deuteron_topology::Port;

use super::frame;
use crate::trace::context::Context;
use crate::trace::leg::{Leg, Point};
use crate::trace::packet::Headers;

pub struct Seen {
    pub point: Point,
    pub headers: Headers,
    pub sighting: Sighting,
    /// It is held before a provider network, beyond which another node has its destination.
    pub is_for_other_node: bool,
}

impl Seen {
    pub fn of(context: &Context, sighting: Sighting) -> Option<Self> {
        let bits = |bits| sighting.packet.metadata.get_bits(bits);
        let (point, packet) =
            (Point::new(sighting.node, sighting.checkpoint, bits), frame::parse(&sighting.packet.packet)?);
        let receivers = |network| context.nodes_with(network, packet.mac(Field::EthDst));
        let is_for_other_node = point.checkpoint == Checkpoint::ToPhysnet
            && context
                .by_key(bits(NETWORK))
                .map(receivers)
                .is_some_and(|all| all.iter().any(|&it| it != point.node));
        Some(Self { point, headers: packet.headers()?, sighting, is_for_other_node })
    }

    /// The port that is about to receive it.
    pub fn port<'a>(&self, context: &'a Context) -> Option<&'a Port> {
        self.is_arrival().then(|| context.port_in_slot(self.point.node, self.point.detail))?
    }

    fn is_arrival(&self) -> bool {
        self.point.checkpoint == Checkpoint::Port && self.sighting.packet.metadata.get_bits(FLOODING) == 0
    }
}

pub struct Observation {
    pub leg: Leg,
    /// In the order of their reports, and one for each point.
    pub seen: Vec<Seen>,
}

impl Observation {
    pub fn add(&mut self, seen: Seen) {
        if self.at(seen.point).is_none() {
            self.seen.push(seen);
        }
    }

    pub fn at(&self, point: Point) -> Option<&Seen> {
        self.seen.iter().find(|seen| seen.point == point)
    }

    /// Whether a later report could change nothing.
    pub fn is_complete(&self) -> bool {
        self.leg.end.is_some() && self.is_as_computed()
    }

    pub fn has_arrived(&self) -> bool {
        self.seen.iter().any(Seen::is_arrival)
    }

    /// Where the packet has ended. Its copies for other ports and nodes may have ended elsewhere.
    pub fn end(&self) -> Option<&Seen> {
        let first = |checkpoint| {
            self.seen
                .iter()
                .find(|it| it.point.checkpoint == checkpoint && it.point.holds() && !it.is_for_other_node)
        };
        let arrival = self.seen.iter().find(|it| it.is_arrival());
        let others = [Checkpoint::Service, Checkpoint::Punted, Checkpoint::HopLimit, Checkpoint::Dropped];
        match self.leg.end {
            Some((point, _)) if self.at(point).is_some() => arrival.or(self.at(point)),
            Some(_) => arrival.or(others.into_iter().chain([Checkpoint::ToPhysnet]).find_map(first)),
            // A router offers a frame to the provider network as well as to its gateway.
            None if self.leg.points.iter().any(|it| it.checkpoint == Checkpoint::ToPhysnet) => arrival,
            None => arrival.or(others.into_iter().chain([Checkpoint::ToPhysnet]).find_map(first)),
        }
    }

    /// NAT may have chosen another port, so only addresses are compared.
    pub fn ends_as_computed(&self) -> bool {
        let key = |point: Point, headers: Headers| (point, headers.source, headers.destination);
        self.end().map(|it| key(it.point, it.headers))
            == self.leg.end.map(|(point, headers)| key(point, headers))
    }

    pub fn first_unseen(&self) -> Option<Point> {
        self.leg.points.iter().copied().find(|&point| self.at(point).is_none())
    }

    pub fn is_as_computed(&self) -> bool {
        self.ends_as_computed() && self.first_unseen().is_none()
    }
}
