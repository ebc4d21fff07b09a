//! Recreates a gateway's tracked connections on another. OpenFlow cannot add an entry to conntrack, so made-up
//! packets are shown to it, and then dropped.

use std::collections::BTreeMap;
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
    let shared = gateway.into_iter().flat_map(|port| port.addresses()).map(|address| (address, None));
    let floating = model.referrers::<FloatingIp>(router.id);
    let floating = floating.map(|it| (IpAddr::V4(it.address), it.target.map(|it| IpAddr::V4(it.address))));
    let targets = BTreeMap::from_iter(shared.chain(floating));
    // The flush for a translation that the router has given up may already be past. A DNAT service's connection
    // is checked by the flows.
    let is_current = |it: &&Connection| match (it.zone, translation(it)) {
        (ZoneUse::Own, Some((_, [inner, outer]))) => {
            targets.get(&outer).is_some_and(|it| it.is_none_or(|it| it == inner))
        }
        (zone, _) => ZoneUse::OF_ROUTERS.contains(&zone),
    };
    // To flush one with port zero, the switch would search its whole table.
    let has_ports = |it: &&Connection| it.original.source.port() != 0 && it.original.destination.port() != 0;
    connections
        .iter()
        .filter(has_ports)
        .filter(is_current)
        .filter_map(|it| recreate(it, it.zone.zone(slot)))
        .flatten()
        .collect()
}

/// The NAT of a connection, and its address inside and outside.
fn translation(Connection { original, reply, .. }: &Connection) -> Option<(Nat, [IpAddr; 2])> {
    let exactly =
        |nat: fn(IpAddr) -> Nat, to: SocketAddr| Nat { ports: Some((to.port(), to.port())), ..nat(to.ip()) };
    if reply.destination != original.source {
        Some((exactly(Nat::src, reply.destination), [original.source.ip(), reply.destination.ip()]))
    } else {
        (reply.source != original.destination)
            .then(|| (exactly(Nat::dst, reply.source), [reply.source.ip(), original.destination.ip()]))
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
    segment.ack(ACKNOWLEDGED).write(&mut frame, &[]).ok()?;
    Some(frame)
}
