//! The doctor's packets from one br-tun to another, under a tunnel id that no record has.

use std::net::IpAddr;

use deuteron_openflow::{Action, Controller, Field, Meter, MeterUnit, PacketOut, port};
use deuteron_topology::{Link, Node, RESERVED_TUNNEL_IDS, Scope, TunnelType};
use uuid::Uuid;

use super::TunnelTable::Admitted;
use super::matching::any;
use super::tunnel_admission::admit;
use super::tunnels;
use crate::compiler::{Output, Rules, View};

/// Keys start at 1.
const TUNNEL_ID: u32 = *RESERVED_TUNNEL_IDS.start();
const METER: u32 = 1;
const PACKETS_A_SECOND: u32 = 500;
/// Two local MACs, and the Ethernet type for local experiments.
const HEADER: [u8; 14] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];
/// Among so few nodes, each probes every other.
const FEW_NODES: usize = 64;
const SENDERS_AMONG_MANY: usize = 4;
const MIN_GROUP: usize = 16;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each_held(admission);
}

/// The nodes whose probes `node` takes: those before it in the smallest of its groups that has enough.
/// So a new node concerns only its own group. `members` lists a group in the order of the ids.
pub fn senders<'a>(node: &Node, members: impl Fn(Link) -> Vec<&'a Node>) -> Vec<&'a Node> {
    let [smaller @ .., everyone] = node.groups();
    let own = smaller.into_iter().map(&members).find(|group| group.len() >= MIN_GROUP);
    let (group, is_cloud) = own.map_or_else(|| (members(everyone), true), |group| (group, false));
    let count = if is_cloud && group.len() <= FEW_NODES { FEW_NODES } else { SENDERS_AMONG_MANY };
    let (before, rest) = group.split_at(group.partition_point(|other| other.id < node.id));
    rest.iter().chain(before).rev().filter(|other| other.id != node.id).take(count).copied().collect()
}

fn admission(view: &View, node: &Node, _: &Node, out: &mut Output) -> Option<()> {
    for sender in senders(node, |group| view.referrers(group)) {
        admit(view, sender, 0, Scope::of(node.id), out);
    }
    Some(())
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_tun(Scope::of(node.id));
    flows.meter(Meter::new(METER, MeterUnit::Pktps, PACKETS_A_SECOND, Some(PACKETS_A_SECOND)));
    let punt = Action::Controller(Controller { meter_id: Some(METER), ..Controller::default() });
    flows.flow(Admitted, 200, any().with(Field::TunId, TUNNEL_ID), [punt]);
    Some(())
}

pub fn packet(token: Uuid, kind: TunnelType, address: IpAddr, bytes: u16) -> PacketOut {
    let mut frame = [&HEADER[..], token.as_bytes()].concat();
    frame.resize(HEADER.len() + usize::from(bytes), 0);
    let actions = [tunnels::choose(kind, TUNNEL_ID), tunnels::send_to(address)].concat();
    PacketOut { in_port: port::CONTROLLER, actions, packet: frame.into() }
}

pub fn token(frame: &[u8]) -> Option<Uuid> {
    Some(Uuid::from_bytes(*frame.strip_prefix(&HEADER)?.first_chunk()?))
}
