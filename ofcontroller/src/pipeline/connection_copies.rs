//! Recreates a gateway's tracked connections on another. OpenFlow cannot add an entry to conntrack, so made-up
//! packets are shown to it, and then dropped.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use deuteron_openflow::{Action, Ct, CtFlush, CtTuple, Field, Message, Nat, PacketOut, Zone, port};
use deuteron_packet::frame::FrameAddresses;
use deuteron_protocol::connections::{Connection, ConnectionState, Tuple};
use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::{FloatingIp, Mac, Model, Router};

use super::matching::{TCP, actions};

/// Far from the sequence number, so that Linux takes the segments as out of window and learns no bounds from them.
/// It would otherwise refuse half of the real resets.
const ACKNOWLEDGED: u32 = 1 << 30;

/// For the gateway on which the router has `slot`.
pub fn messages(model: &Model, router: &Router, slot: u16, connections: &[Connection]) -> Vec<Message> {
    let gateway = router.gateway.as_ref().and_then(|gateway| model.get(gateway.port));
    let floating = model.referrers::<FloatingIp>(router.id).map(|it| IpAddr::V4(it.address));
    let own = BTreeSet::from_iter(gateway.into_iter().flat_map(|port| port.addresses()).chain(floating));
    // The flush for an address that the router has given up may already be past. A DNAT service's connection
    // is checked by the flows.
    let is_current = |it: &&Connection| match (it.zone, translation(it)) {
        (ZoneUse::Own, Some((_, outer))) => own.contains(&outer),
        (zone, _) => ZoneUse::OF_ROUTERS.contains(&zone),
    };
    connections
        .iter()
        .filter(is_current)
        .filter_map(|it| recreate(it, it.zone.zone(slot)))
        .flatten()
        .collect()
}

/// The NAT of a connection, and the address that the outside sees.
fn translation(Connection { original, reply, .. }: &Connection) -> Option<(Nat, IpAddr)> {
    let exactly =
        |nat: fn(IpAddr) -> Nat, to: SocketAddr| Nat { ports: Some((to.port(), to.port())), ..nat(to.ip()) };
    if reply.destination != original.source {
        Some((exactly(Nat::src, reply.destination), reply.destination.ip()))
    } else {
        (reply.source != original.destination)
            .then(|| (exactly(Nat::dst, reply.source), original.destination.ip()))
    }
}

fn recreate(connection: &Connection, zone: u16) -> Option<Vec<Message>> {
    let &Connection { state, original, reply, mark, label, .. } = connection;
    let show = |tuple, commit, actions| {
        let actions = vec![Action::Ct(Ct { commit, zone: Zone::Immediate(zone), actions, ..Ct::default() })];
        Some(Message::PacketOut(PacketOut {
            in_port: port::CONTROLLER,
            actions,
            packet: frame(state, tuple)?.into(),
        }))
    };
    let nat = translation(connection).map(|(nat, _)| Action::Nat(nat));
    let label = (label != 0).then(|| Action::set(Field::CtLabel, label));
    let first = show(original, true, actions![nat, Action::set(Field::CtMark, mark), label])?;
    let later = |tuple| show(tuple, false, vec![Action::Nat(Nat::default())]);
    Some(match state {
        ConnectionState::TcpOpening => vec![first],
        ConnectionState::Udp => vec![first, later(reply)?],
        // Only then does it get the timeout of an established connection.
        ConnectionState::TcpOpen => vec![first, later(reply)?, later(original)?],
        ConnectionState::TcpClosed => vec![flush(original, zone)],
    })
}

fn flush(Tuple { source, destination }: Tuple, zone: u16) -> Message {
    let original = CtTuple {
        src: Some(source.ip()),
        dst: Some(destination.ip()),
        src_port: Some(source.port()),
        dst_port: Some(destination.port()),
        icmp: None,
    };
    Message::CtFlush(CtFlush { zone: Some(zone), ip_proto: TCP, original, ..CtFlush::default() })
}

fn frame(state: ConnectionState, Tuple { source, destination }: Tuple) -> Option<Vec<u8>> {
    let addresses =
        FrameAddresses { from: (Mac::ZERO, source.ip()), to: (Mac::ZERO, destination.ip()), hop_limit: 64 };
    if state == ConnectionState::Udp {
        return addresses.udp(source.port(), destination.port(), &[]);
    }
    let (segment, mut frame) =
        (addresses.builder()?.tcp(source.port(), destination.port(), 1, u16::MAX), Vec::new());
    let segment =
        if state == ConnectionState::TcpOpening { segment.syn() } else { segment.ack(ACKNOWLEDGED) };
    segment.write(&mut frame, &[]).ok()?;
    Some(frame)
}
