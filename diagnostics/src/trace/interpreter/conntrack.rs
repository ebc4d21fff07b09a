//! A model of conntrack and NAT. It knows only the connections that the trace itself has made.

use std::collections::BTreeMap;

use deuteron_openflow::{Field, Nat, NatDirection, ct_state};
use deuteron_topology::{Id, Node, address_number};
use serde::{Deserialize, Serialize};

use crate::trace::packet::{Headers, Packet, Transport};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    node: Id<Node>,
    zone: u16,
    original: Headers,
    /// What the far end sends back, which differs from `original` reversed by the translation.
    reply: Headers,
    is_answered: bool,
    mark: u32,
    /// In words, which any reader of JSON can hold.
    label: [u32; 4],
}

#[derive(Clone, Default)]
pub struct Connections(BTreeMap<(Id<Node>, u16), Vec<Connection>>);

impl Connections {
    /// Sets the packet's `ct_` fields, and translates it if there is a `nat`. Returns its connection,
    /// unless it is invalid.
    pub fn track(
        &mut self,
        (node, zone): (Id<Node>, u16),
        packet: &mut Packet,
        nat: Option<&Nat>,
    ) -> Option<Connection> {
        packet.untrack();
        packet.set(Field::CtZone, zone);
        packet.set(Field::CtState, ct_state::TRACKED | ct_state::INVALID);
        let headers = packet.headers()?;
        let mut in_zone = self.0.get_mut(&(node, zone)).into_iter().flatten();
        let connection = match in_zone.find(|known| known.original == headers || known.reply == headers) {
            Some(known) => {
                known.is_answered |= known.original != headers;
                known.clone()
            }
            None if headers.is_opening() => {
                let reply = nat.map_or(headers, |nat| translated(headers, nat)).reversed();
                Connection {
                    node,
                    zone,
                    original: headers,
                    reply,
                    is_answered: false,
                    mark: 0,
                    label: [0; 4],
                }
            }
            None => return None,
        };
        connection.describe(packet, headers, nat.is_some());
        Some(connection)
    }

    /// Keeps the connection, with the mark and label that the packet has now.
    pub fn commit(&mut self, mut connection: Connection, packet: &Packet) {
        connection.mark = packet.get(Field::CtMark) as u32;
        connection.label = [96, 64, 32, 0].map(|shift| (packet.get(Field::CtLabel) >> shift) as u32);
        let in_zone = self.0.entry((connection.node, connection.zone)).or_default();
        in_zone.retain(|known| known.original != connection.original);
        in_zone.push(connection);
    }

    /// Forgets the connection by which the packet has just been translated.
    pub fn flush(&mut self, node: Id<Node>, packet: &Packet) {
        if let Some(in_zone) = self.0.get_mut(&(node, packet.get(Field::CtZone) as u16)) {
            in_zone.retain(|known| Some(known.reply.reversed()) != packet.headers());
        }
    }

    pub fn into_list(self) -> Vec<Connection> {
        self.0.into_values().flatten().collect()
    }
}

impl FromIterator<Connection> for Connections {
    fn from_iter<I: IntoIterator<Item = Connection>>(connections: I) -> Self {
        let mut all = Self::default();
        connections.into_iter().for_each(|one| all.0.entry((one.node, one.zone)).or_default().push(one));
        all
    }
}

impl Connection {
    fn describe(&self, packet: &mut Packet, headers: Headers, translates: bool) {
        let (original, is_reply) = (self.original, self.original != headers);
        let after = match (translates, is_reply) {
            (false, _) => headers,
            (true, false) => self.reply.reversed(),
            (true, true) => original.reversed(),
        };
        packet.set_headers(after);
        let states = [
            (ct_state::NEW, !self.is_answered),
            (ct_state::ESTABLISHED, self.is_answered),
            (ct_state::REPLY, is_reply),
            (ct_state::SNAT, after.source != headers.source),
            (ct_state::DNAT, after.destination != headers.destination),
        ];
        let state = states.iter().filter(|state| state.1).fold(ct_state::TRACKED, |all, state| all | state.0);
        packet.set(Field::CtState, state);
        packet.set(Field::CtMark, self.mark);
        packet.set(Field::CtLabel, self.label.iter().fold(0, |high, &word| high << 32 | u128::from(word)));
        let family = original.family();
        packet.set(family.pick(Field::CtNwSrc, Field::CtIpv6Src), address_number(original.source));
        packet.set(family.pick(Field::CtNwDst, Field::CtIpv6Dst), address_number(original.destination));
        packet.set(Field::CtNwProto, original.protocol());
        packet.set(Field::CtTpSrc, original.ports().0);
        packet.set(Field::CtTpDst, original.ports().1);
    }
}

/// A port stays as it is where it may, as it does on a switch unless another connection has it.
fn translated(mut headers: Headers, nat: &Nat) -> Headers {
    let Some((direction, (address, _))) = nat.direction.zip(nat.addresses) else { return headers };
    let is_source = direction == NatDirection::Src;
    *(if is_source { &mut headers.source } else { &mut headers.destination }) = address;
    if let Transport::Tcp { from, to, .. } | Transport::Udp { from, to } = &mut headers.transport {
        let port = if is_source { from } else { to };
        *port = nat.ports.filter(|range| !(range.0..=range.1).contains(port)).map_or(*port, |range| range.0);
    }
    headers
}
