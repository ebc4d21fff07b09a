//! What load balancers and port forwardings share: a connection is sent to a target, and stays
//! with it for as long as that target serves.
//!
//! Conntrack keeps the service as a connection's mark, and the target as its label. The controller
//! flushes a connection for which no flow vouches, so that its next packet is steered afresh.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Match, Nat, Zone, ct_state};
use deuteron_topology::{Family, IpProtocol, PortRange};

use crate::compiler::FlowWriter;
use crate::pipeline::conntrack::{ZoneUse, choose_zone};
use crate::pipeline::matching::{LATER_FRAGMENT, MatchExt, actions, any, port_fields};
use crate::pipeline::register::{SUBJECT, Tag, ZONE};
use crate::pipeline::userspace::isolated;
use crate::pipeline::{Punt, Table};

/// An address at which connections are steered: a balancer's, or a floating IP.
#[derive(Clone, Copy)]
pub struct Front(pub Tag);

#[derive(Clone, Copy)]
pub struct Target {
    /// Differs from that of any other target which the service has, or has had.
    pub label: u128,
    pub address: IpAddr,
    pub protocol: IpProtocol,
    pub ports: PortRange,
}

fn track(commit: bool, actions: Vec<Action>, table: Table) -> Action {
    isolated(Ct { commit, zone: Zone::Field(ZONE), table: Some(table.into()), actions, ..Ct::default() })
}

/// Translates a known connection as before, in the zone of the slot that the packet came in by or is for.
pub fn look_up(table: Table) -> Vec<Action> {
    actions![choose_zone(ZoneUse::Dnat), track(false, vec![Action::Nat(Nat::default())], table)]
}

impl Front {
    pub fn enter(self) -> Vec<Action> {
        actions![Action::load(SUBJECT, self.0), look_up(Table::Steer)]
    }

    fn packets(self) -> Match {
        any().bits(SUBJECT, self.0)
    }

    /// In [`Table::Steer`], the packets for a port that belong to no connection yet.
    pub fn opening(self, family: Family, protocol: IpProtocol, (port, mask): (u16, u16)) -> Match {
        let new = self.packets().with(Field::CtMark, 0u8).tracked(ct_state::NEW, 0);
        new.protocol(family, protocol).masked(port_fields(protocol).1, port, mask)
    }

    /// In [`Table::Steer`], the packets that have been translated for `service`.
    pub fn steered(self, service: Tag) -> Match {
        self.packets().with(Field::CtMark, service)
    }

    /// Says what becomes of packets that no service takes.
    pub fn close(self, page: &mut FlowWriter, otherwise: Vec<Action>) {
        page.flow(Table::Steer, 20, self.packets().with(Field::CtMark, 0u8), otherwise);
        page.flow(Table::Steer, 10, self.packets(), Punt::Stale.actions());
    }
}

impl Target {
    /// `mark` makes the service the connection's mark. With no `port`, the packet keeps its own.
    pub fn take(self, mark: Action, port: Option<u16>) -> Action {
        let nat = Nat { ports: port.map(|port| (port, port)), ..Nat::dst(self.address) };
        let note = [mark, Action::set(Field::CtLabel, self.label)];
        track(true, actions![Action::Nat(nat), note], Table::Steered)
    }

    /// Narrows `packets` to the connections that it has taken.
    pub fn taken(self, packets: Match) -> Match {
        packets.with(Field::CtLabel, self.label)
    }

    /// Narrows `packets` to what may be the target's answers.
    pub fn answers(self, packets: Match) -> Vec<Match> {
        let (family, sent) = (Family::from(self.address), packets.sent_by(self.address));
        let of_protocol = sent.clone().protocol(family, self.protocol);
        let by_port = self.ports.masks();
        let by_port =
            by_port.map(|(port, mask)| of_protocol.clone().masked(port_fields(self.protocol).0, port, mask));
        let errors = family.pick(&[3][..], &[1, 2]).iter().map(|&kind| sent.clone().icmp(family, kind));
        by_port.chain(errors).chain([sent.clone().with(Field::IpFrag, LATER_FRAGMENT)]).collect()
    }
}
