//! Which tunnels and physical networks to try with real packets, and what their loss means.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_ofcontroller::operator::{Probe, ProbePath};
use deuteron_ofcontroller::pipeline::probes::senders;
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Id, Network, Node, Router, Segment, TunnelType};

use super::survey::{Survey, networks_of, networks_used_by};
use super::{Check, CloudState, Finding, listed};

/// The payload of the shortest Ethernet frame.
const SMALL: u16 = 46;
/// Past this many, the segments that are tried are chosen by chance.
const MAX_PHYSICAL_PROBES: usize = 4096;
/// With two, a node that is cut off loses more probes than any of its peers.
const PEERS_ON_SEGMENT: usize = 2;

/// Each probe comes with the size to try once it has passed.
pub fn plan(survey: &Survey) -> Vec<(Probe, Option<u16>)> {
    let mut probes = through_tunnels(survey);
    probes.extend(across_segments(survey).take(MAX_PHYSICAL_PROBES));
    probes
}

fn through_tunnels(survey: &Survey) -> Vec<(Probe, Option<u16>)> {
    let (model, mut largest) = (&survey.cloud.model, BTreeMap::<TunnelType, u16>::new());
    for network in model.all::<Network>() {
        for kind in network.tunnel_types() {
            let mtu = largest.entry(kind).or_insert(SMALL);
            *mtu = network.mtu.max(*mtu);
        }
    }
    let is_fit = |node: &&Node| can_tell(survey, node.id, &Bridge::Tunnel);
    let mut probes = Vec::new();
    for to in model.all().filter(is_fit) {
        let Some(address) = to.facts.local_ip else { continue };
        for from in senders(to, |group| model.referrers(group).collect()).into_iter().filter(is_fit) {
            for &kind in from.facts.tunnel_types.intersection(&to.facts.tunnel_types) {
                let probe = Probe {
                    from: from.id,
                    to: to.id,
                    path: ProbePath::Tunnel { kind, address },
                    bytes: SMALL,
                };
                probes.push((probe, largest.get(&kind).copied()));
            }
        }
    }
    probes
}

/// Only between the nodes that use a segment, since a VLAN need not reach any other.
fn across_segments(survey: &Survey) -> impl Iterator<Item = (Probe, Option<u16>)> + use<> {
    let (cloud, mut users) = (survey.cloud, BTreeMap::<(ProbePath, u16), Vec<Id<Node>>>::new());
    // An older node has no flow that keeps probes from its guests.
    let older = cloud.model.all::<Node>().filter(|node| !node.facts.capabilities.answers_echoes);
    let shunned = BTreeSet::from_iter(older.flat_map(|node| node.facts.bridge_mappings.keys()));
    for node in cloud.model.all::<Node>().filter(|node| !node.facts.bridge_mappings.is_empty()) {
        let of_routers =
            cloud.model.referrers::<Router>(node.id).flat_map(|router| networks_of(cloud, router));
        let of_guests = cloud.guests_on(node.id).flat_map(|port| networks_used_by(cloud, port));
        for network in
            BTreeSet::from_iter(of_routers.chain(of_guests)).into_iter().filter_map(|it| cloud.model.get(it))
        {
            let (physnet, vlan) = match network.segment_on(&node.facts) {
                Some(Segment::Flat { physnet }) => (physnet, None),
                Some(Segment::Vlan { physnet, id }) => (physnet, Some(*id)),
                _ => continue,
            };
            if !shunned.contains(physnet) && can_tell(survey, node.id, &Bridge::Physical(physnet.clone())) {
                let path = ProbePath::Physical { physnet: physnet.clone(), vlan };
                users.entry((path, network.mtu)).or_default().push(node.id);
            }
        }
    }
    let mut segments = Vec::from_iter(users);
    segments.sort_by_cached_key(|_| uuid::Uuid::new_v4());
    segments.into_iter().flat_map(|((path, mtu), nodes)| {
        let steps = 1..nodes.len().min(PEERS_ON_SEGMENT + 1);
        let pairs = (0..nodes.len()).flat_map(|from| steps.clone().map(move |step| (from, from + step)));
        let probe = |(from, to): (usize, usize)| {
            (
                Probe { from: nodes[from], to: nodes[to % nodes.len()], path: path.clone(), bytes: SMALL },
                Some(mtu),
            )
        };
        Vec::from_iter(pairs.map(probe))
    })
}

/// Whether a probe that is lost at this bridge would tell anything that no other finding does.
fn can_tell(survey: &Survey, node: Id<Node>, bridge: &Bridge) -> bool {
    let cloud = survey.cloud;
    let Some(report) = cloud.report(node).and_then(|it| it.bridges.iter().find(|it| it.role == *bridge))
    else {
        return false;
    };
    let is_linked = match bridge {
        Bridge::Physical(physnet) => {
            survey.has_uplink(node, physnet)
                && report.ports.iter().any(|port| matches!(port.attachment, Attachment::UplinkPort(_)))
        }
        _ => !survey.is_out(node) && !survey.tunnels.contains_key(&node),
    };
    let mut differences = cloud.measured.iter().flat_map(|measured| &measured.differences);
    is_linked
        && cloud.switches.contains_key(&(node, bridge.clone()))
        && !differences
            .any(|it| !it.missing.is_empty() && it.bridge == report.name && it.node == cloud.host(node))
}

/// Whether any of the node's bridges is known not to hold its flows.
pub fn lacks_flows(cloud: &CloudState, node: Id<Node>) -> bool {
    let mut bridges = cloud.report(node).into_iter().flat_map(|report| &report.bridges);
    let mut differences = cloud.measured.iter().flat_map(|measured| &measured.differences);
    bridges.any(|it| cloud.switches.get(&(node, it.role.clone())).is_none_or(|switch| switch.has_drifted))
        || differences.any(|it| !it.missing.is_empty() && it.node == cloud.host(node))
}

/// Whether a finding says that probes between this node and others are lost on the physical network.
pub fn is_lost_on(survey: &Survey, node: Id<Node>, physnet: &str) -> bool {
    let lost = survey.cloud.measured.iter().flat_map(|measured| telling(survey, &measured.lost_small));
    let bridge = Bridge::Physical(physnet.to_owned());
    lost.filter(|probe| probe.path.bridge() == bridge).any(|probe| [probe.from, probe.to].contains(&node))
}

/// A node may have failed while the probes were under way.
fn telling<'a>(survey: &'a Survey, lost: &'a [Probe]) -> impl Iterator<Item = &'a Probe> {
    lost.iter()
        .filter(|it| [it.from, it.to].into_iter().all(|node| can_tell(survey, node, &it.path.bridge())))
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let Some(measured) = &survey.cloud.measured else { return Vec::new() };
    let mut found = Vec::new();
    for (lost, describe) in
        [(&measured.lost_small, broken as Describe), (&measured.lost_large, mtu_too_small)]
    {
        let mut by_bridge = BTreeMap::<_, Vec<_>>::new();
        telling(survey, lost).for_each(|probe| by_bridge.entry(probe.path.bridge()).or_default().push(probe));
        found.extend(by_bridge.into_values().flat_map(|lost| group_by_node(survey.cloud, lost, describe)));
    }
    found
}

/// Takes the words for the two ends, and the probes lost between them, all by one kind of bridge.
type Describe = fn(&str, &[&Probe]) -> Finding;

fn broken(ends: &str, lost: &[&Probe]) -> Finding {
    if let Some(segments) = segments(lost) {
        return Check::BrokenPhysnet.error(
            format!("Frames on {segments} are lost between {ends}."),
            "Check that the physical switches carry those frames on these nodes' ports, and between them.",
        );
    }
    let kinds = BTreeSet::from_iter(lost.iter().filter_map(|probe| Some(tunnel(probe)?.0)));
    let protocol = |kind: &TunnelType| match kind {
        TunnelType::Vxlan => "VXLAN's UDP port (usually 4789)",
        TunnelType::Geneve => "UDP port 6081",
        TunnelType::Gre => "IP protocol 47",
    };
    Check::BrokenTunnel.error(
        format!("Packets by {} are lost between {ends}.", listed(kinds.iter().map(|it| it.name()))),
        format!(
            "Check the route between their local_ip addresses, and that packet filters pass {}.",
            listed(kinds.iter().map(protocol))
        ),
    )
}

fn mtu_too_small(ends: &str, lost: &[&Probe]) -> Finding {
    let outer_size = |probe: &&Probe| {
        let headers =
            tunnel(probe).map(|(kind, is_v6)| u32::from(kind.overhead()) + if is_v6 { 40 } else { 20 });
        u32::from(probe.bytes) + headers.unwrap_or(0)
    };
    let needed = lost.iter().map(outer_size).max().unwrap_or_default();
    let remedy = |link| {
        format!("Raise the MTU of every {link} link between them to {needed}, or lower the networks' mtu.")
    };
    match segments(lost) {
        Some(segments) => Check::PhysnetMtu
            .error(format!("Only small frames pass on {segments} between {ends}."), remedy("physical")),
        None => {
            Check::UnderlayMtu.error(format!("Only small packets pass between {ends}."), remedy("underlay"))
        }
    }
}

/// Its type, and whether it runs over IPv6.
fn tunnel(probe: &Probe) -> Option<(TunnelType, bool)> {
    if let ProbePath::Tunnel { kind, address } = probe.path { Some((kind, address.is_ipv6())) } else { None }
}

/// Reads as `physnet1 (untagged and VLAN 7)`. `None` for tunnels.
fn segments(lost: &[&Probe]) -> Option<String> {
    let ProbePath::Physical { physnet, .. } = &lost.first()?.path else { return None };
    let paths = BTreeSet::from_iter(lost.iter().map(|probe| &probe.path));
    let names = paths.into_iter().map(|path| match path {
        ProbePath::Physical { vlan: Some(id), .. } => format!("VLAN {id}"),
        _ => "untagged".into(),
    });
    Some(format!("{physnet} ({})", listed(names)))
}

/// Names the fewest nodes that explain the losses: the one with the most first.
fn group_by_node(cloud: &CloudState, mut lost: Vec<&Probe>, describe: Describe) -> Vec<Finding> {
    let mut found = Vec::new();
    loop {
        let mut counts = BTreeMap::<_, usize>::new();
        for node in lost.iter().flat_map(|probe| [probe.from, probe.to]) {
            *counts.entry(node).or_default() += 1;
        }
        let Some((worst, _)) = counts.into_iter().max_by_key(|&(node, count)| (count, cloud.host(node)))
        else {
            return found;
        };
        let own: Vec<_> = lost.extract_if(.., |probe| [probe.from, probe.to].contains(&worst)).collect();
        let peers = own.iter().map(|probe| if probe.from == worst { probe.to } else { probe.from });
        let (host, peers) = (cloud.host(worst), BTreeSet::from_iter(peers.map(|node| cloud.host(node))));
        let mut finding = match peers.len() {
            1 => describe(&format!("{host} and {}", listed(&peers)), &own),
            _ => describe(&format!("{host} and its peers: {}", listed(&peers)), &own),
        };
        if peers.len() == 1 {
            finding.problem += " It is not known which end is at fault.";
        }
        found.push(finding.on(host).losing_traffic(true));
    }
}
