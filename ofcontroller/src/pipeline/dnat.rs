//! DNAT for features: a connection to a frontend address is sent to a backend, and stays with that backend for as
//! long as it serves.
//!
//! Conntrack keeps the service as a connection's mark, and the backend as its label. The controller flushes a
//! connection that no flow recognises any more, so that its next packet gets a new backend.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Match, Nat, Zone, ct_state};
use deuteron_topology::{Family, IpProtocol, PortRange};

use super::conntrack::{ZoneUse, choose_zone};
use super::matching::{LATER_FRAGMENT, MatchExt, actions, any, port_fields};
use super::register::{SUBJECT, Tag, ZONE};
use super::userspace::isolated;
use super::{Drop, Punt, Table};
use crate::compiler::FlowWriter;

/// An address whose connections are translated, named by the tag of the record that has it.
#[derive(Clone, Copy)]
pub struct Frontend(pub Tag);

#[derive(Clone, Copy)]
pub struct Backend {
    /// Differs from that of any other backend which the service has, or has had.
    pub label: u128,
    pub address: IpAddr,
    pub protocol: IpProtocol,
    pub ports: PortRange,
}

fn track(commit: bool, actions: Vec<Action>, table: impl Into<u8>) -> Action {
    isolated(Ct { commit, zone: Zone::Field(ZONE), table: Some(table.into()), actions, ..Ct::default() })
}

/// Translates a known connection as before, in the zone of the slot that the packet came in by or is for.
pub fn look_up(table: impl Into<u8>) -> Vec<Action> {
    actions![choose_zone(ZoneUse::Dnat), track(false, vec![Action::Nat(Nat::default())], table)]
}

impl Frontend {
    pub fn enter(self) -> Vec<Action> {
        actions![Action::load(SUBJECT, self.0), look_up(Table::Dnat)]
    }

    fn packets(self) -> Match {
        any().bits(SUBJECT, self.0)
    }

    /// The packets for a range of ports that belong to no connection yet.
    pub fn new_connections(self, family: Family, protocol: IpProtocol, (port, mask): (u16, u16)) -> Match {
        let new = self.packets().with(Field::CtMark, 0u8).tracked(ct_state::NEW, 0);
        new.protocol(family, protocol).masked(port_fields(protocol).1, port, mask)
    }

    /// The packets that have been translated for `service`.
    pub fn translated_for(self, service: Tag) -> Match {
        self.packets().with(Field::CtMark, service)
    }

    /// Says what becomes of packets that no service takes.
    pub fn otherwise(self, flows: &mut FlowWriter, actions: Vec<Action>) {
        flows.flow(Table::Dnat, 20, self.packets().with(Field::CtMark, 0u8), actions);
        flows.flow(Table::Dnat, 10, self.packets(), Punt::Stale.actions());
    }
}

/// Accepts some of a frontend's [new connections](Frontend::new_connections). `actions` must pick a backend.
pub fn accept(flows: &mut FlowWriter, packets: Match, actions: impl Into<Vec<Action>>) {
    flows.flow(Table::Dnat, 100, packets, actions);
}

/// Drops those of these new connections that are not accepted.
pub fn refuse(flows: &mut FlowWriter, packets: Match) {
    flows.flow(Table::Dnat, 90, packets, Drop::NoListener.actions());
}

/// Says how [translated packets](Frontend::translated_for) go on. The connections of all others are flushed.
pub fn forward(flows: &mut FlowWriter, packets: Match, actions: impl Into<Vec<Action>>) {
    flows.flow(Table::Dnat, 200, packets, actions);
}

/// Adds a [commit](Backend::commit) to the set in [`DNAT_SET`](super::register::DNAT_SET), which `packets` must match.
pub fn add_to_set(flows: &mut FlowWriter, packets: Match, commit: Action) {
    flows.flow(Table::DnatCommit, 100, packets, [commit]);
}

impl Backend {
    /// `mark` makes the service the connection's mark. With no `port`, the packet keeps its own.
    pub fn commit(self, mark: Action, port: Option<u16>) -> Action {
        let nat = Nat { ports: port.map(|port| (port, port)), ..Nat::dst(self.address) };
        let note = [mark, Action::set(Field::CtLabel, self.label)];
        track(true, actions![Action::Nat(nat), note], Table::DnatCheck)
    }

    /// Narrows `packets` to the connections that it has taken.
    pub fn connections(self, packets: Match) -> Match {
        packets.with(Field::CtLabel, self.label)
    }

    /// Narrows `packets` to what may be the backend's answers.
    pub fn replies(self, packets: Match) -> Vec<Match> {
        let (family, sent) = (Family::from(self.address), packets.sent_by(self.address));
        let of_protocol = sent.clone().protocol(family, self.protocol);
        let by_port = self.ports.masks();
        let by_port =
            by_port.map(|(port, mask)| of_protocol.clone().masked(port_fields(self.protocol).0, port, mask));
        let errors = family.pick(&[3][..], &[1, 2]).iter().map(|&kind| sent.clone().icmp(family, kind));
        by_port.chain(errors).chain([sent.clone().with(Field::IpFrag, LATER_FRAGMENT)]).collect()
    }
}
