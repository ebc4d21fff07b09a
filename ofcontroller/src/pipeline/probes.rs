//! The doctor's packets. Those from one br-tun to another have a tunnel id that no record has. Those from one
//! physical bridge to another go between the nodes' own MACs, and every physical bridge keeps them from br-int.

use std::net::IpAddr;

use deuteron_openflow::{Action, Controller, Field, Meter, MeterUnit, PacketOut, port};
use deuteron_protocol::Bridge;
use deuteron_topology::{KEYS, Link, Mac, Node, RESERVED_TUNNEL_IDS, Scope, TunnelType, service};
use uuid::Uuid;

use super::TunnelTable::Admitted;
use super::matching::any;
use super::tunnel_admission::admit;
use super::{PhysicalTable, tunnels};
use crate::compiler::{Output, Rules, View};

/// Keys start at 1.
const TUNNEL_ID: u32 = *RESERVED_TUNNEL_IDS.start();
const METER: u32 = 1;
const PACKETS_A_SECOND: u32 = 500;
/// Two local MACs, and the Ethernet type for local experiments.
const HEADER: [u8; 14] = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];
const ETHER_TYPE: u16 = 0x88b5;
const VLAN_TAG: [u8; 2] = [0x81, 0];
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
    let meter = || Meter::new(METER, MeterUnit::Pktps, PACKETS_A_SECOND, Some(PACKETS_A_SECOND));
    let punt = || Action::Controller(Controller { meter_id: Some(METER), ..Controller::default() });
    let mut flows = out.br_tun(Scope::of(node.id));
    flows.meter(meter());
    flows.flow(Admitted, 200, any().with(Field::TunId, TUNNEL_ID), [punt()]);

    let node_macs = u128::from(Mac([0xff; 6])) & !KEYS.end();
    let probes = || any().with(Field::EthType, ETHER_TYPE).masked(Field::EthSrc, service::MAC, node_macs);
    for physnet in node.facts.bridge_mappings.keys() {
        let mut flows = out.writer(Scope::of(node.id), Bridge::Physical(physnet.clone()));
        flows.meter(meter());
        flows.flow(
            PhysicalTable::Classify,
            70,
            probes().with(Field::EthDst, service::node_mac(node)),
            [punt()],
        );
        // A physical switch floods those whose destination it has not learned.
        flows.flow(PhysicalTable::Classify, 60, probes().masked(Field::EthDst, service::MAC, node_macs), []);
    }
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

/// It enters by the patch port, so that it takes the way of the guests' frames through bonds and trunks.
pub fn physical_packet(
    token: Uuid,
    patch: u32,
    [from, to]: [Mac; 2],
    vlan: Option<u16>,
    bytes: u16,
) -> PacketOut {
    let mut frame = [to.0, from.0].concat();
    frame.extend(vlan.into_iter().flat_map(|id| [VLAN_TAG, id.to_be_bytes()].concat()));
    frame.extend(ETHER_TYPE.to_be_bytes());
    let length = frame.len() + usize::from(bytes);
    frame.extend(vlan.unwrap_or(0).to_be_bytes().iter().chain(token.as_bytes()));
    frame.resize(length, 0);
    PacketOut { in_port: patch, actions: vec![Action::Output(port::NORMAL)], packet: frame.into() }
}

/// One that arrives on another VLAN than it was sent on does not count.
pub fn physical_token(frame: &[u8]) -> Option<Uuid> {
    let after_macs = frame.get(12..)?;
    let (tag, rest) = match after_macs.strip_prefix(&VLAN_TAG) {
        Some(tagged) => tagged.split_first_chunk()?,
        None => (&[0; 2], after_macs),
    };
    let vlan = u16::from_be_bytes(*tag) & 0xfff;
    let token = rest.strip_prefix(&ETHER_TYPE.to_be_bytes())?.strip_prefix(&vlan.to_be_bytes())?;
    Some(Uuid::from_bytes(*token.first_chunk()?))
}
