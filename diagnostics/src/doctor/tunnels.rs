//! Which tunnels to try with real packets, and what their loss means.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_ofcontroller::operator::Probe;
use deuteron_ofcontroller::pipeline::probes::senders;
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Network, Node, Segment, TunnelType};

use super::{Check, CloudState, Finding, listed};

/// The payload of the shortest Ethernet frame.
const SMALL: u16 = 46;

pub fn small_probes(cloud: &CloudState) -> Vec<Probe> {
    let is_connected = |node: &&Node| cloud.switches.contains_key(&(node.id, Bridge::Tunnel));
    let mut probes = Vec::new();
    for to in cloud.model.all().filter(is_connected) {
        let Some(address) = to.facts.local_ip else { continue };
        let senders = senders(to, |group| cloud.model.referrers(group).collect());
        for from in senders.into_iter().filter(is_connected) {
            let kinds = from.facts.tunnel_types.intersection(&to.facts.tunnel_types);
            probes.extend(kinds.map(|&kind| Probe { from: from.id, to: to.id, address, kind, bytes: SMALL }));
        }
    }
    probes
}

/// The probes that passed, each grown to the largest MTU of any network of its type.
pub fn large_probes(cloud: &CloudState, passed: Vec<Probe>) -> Vec<Probe> {
    let mut largest = BTreeMap::<TunnelType, u16>::new();
    for network in cloud.model.all::<Network>() {
        for segment in network.segments() {
            if let Segment::Tunnel { kind, .. } = segment {
                let mtu = largest.entry(*kind).or_insert(SMALL);
                *mtu = network.mtu.max(*mtu);
            }
        }
    }
    passed
        .into_iter()
        .filter_map(|probe| Some(Probe { bytes: *largest.get(&probe.kind)?, ..probe }))
        .collect()
}

pub fn broken(cloud: &CloudState, lost: Vec<Probe>) -> Vec<Finding> {
    group_by_node(cloud, lost, |host, peers, lost| {
        let kinds: BTreeSet<_> = lost.iter().map(|probe| probe.kind).collect();
        let protocol = |kind: &TunnelType| match kind {
            TunnelType::Vxlan => "UDP port 4789",
            TunnelType::Geneve => "UDP port 6081",
            TunnelType::Gre => "IP protocol 47",
        };
        Check::BrokenTunnel.error(
            format!(
                "Packets by {} are lost between {host} and its peers: {peers}.",
                listed(kinds.iter().map(|it| it.name()))
            ),
            format!(
                "Check the route between their local_ip addresses, and that packet filters pass {}.",
                listed(kinds.iter().map(protocol))
            ),
        )
    })
}

pub fn mtu_too_small(cloud: &CloudState, lost: Vec<Probe>) -> Vec<Finding> {
    group_by_node(cloud, lost, |host, peers, lost| {
        let outer_size = |probe: &Probe| {
            let ip_header = if probe.address.is_ipv6() { 40 } else { 20 };
            u32::from(probe.bytes) + ip_header + u32::from(probe.kind.overhead())
        };
        let needed = lost.iter().map(outer_size).max().unwrap_or_default();
        Check::UnderlayMtu.error(
            format!("Only small packets pass between {host} and its peers: {peers}."),
            format!(
                "Raise the MTU of every underlay link between them to {needed}, or lower the networks' mtu."
            ),
        )
    })
}

/// Names the fewest nodes that explain the losses: the one with the most first.
fn group_by_node(
    cloud: &CloudState,
    mut lost: Vec<Probe>,
    describe: impl Fn(&str, &str, &[Probe]) -> Finding,
) -> Vec<Finding> {
    let host = |node: Id<Node>| cloud.model.get(node).map_or("", Node::host);
    let mut found = Vec::new();
    loop {
        let mut counts = BTreeMap::<_, usize>::new();
        for node in lost.iter().flat_map(|probe| [probe.from, probe.to]) {
            *counts.entry(node).or_default() += 1;
        }
        let Some((worst, _)) = counts.into_iter().max_by_key(|&(node, count)| (count, host(node))) else {
            return found;
        };
        let own: Vec<_> = lost.extract_if(.., |probe| [probe.from, probe.to].contains(&worst)).collect();
        let peers = own.iter().map(|probe| if probe.from == worst { probe.to } else { probe.from });
        let peers = listed(peers.map(host).collect::<BTreeSet<_>>());
        found.push(describe(host(worst), &peers, &own).on(host(worst)));
    }
}
