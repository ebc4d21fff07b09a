//! What can be wrong with a node: its agent, its bridges, and what they hold.

use std::collections::BTreeSet;

use deuteron_ofcontroller::operator::{Difference, Repairs};
use deuteron_protocol::{Attachment, Bridge, BridgeReport, Throttle, ThrottleKind};
use deuteron_topology::{Enrolment, Node, Router};
use jiff::{SignedDuration, Timestamp};

use super::{Check, CloudState, Finding, listed};

/// For how long a repair is worth a warning.
const RECENT: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(cloud: &CloudState) -> Vec<Finding> {
    let mut found = Vec::new();
    for node in cloud.model.all::<Node>() {
        if cloud.model.get(Enrolment::id_of(node.host())).is_some_and(Enrolment::is_revoked) {
            found.push(revoked(node).on(node.host()));
            continue;
        }
        let full_slots = cloud.report(node.id).into_iter().flat_map(|report| &report.full_slots);
        let throttles = cloud.report(node.id).into_iter().flat_map(|report| &report.throttles);
        let bridges = cloud.report(node.id).map_or(&[][..], |report| &report.bridges);
        let on_node = dead_agent(cloud, node)
            .into_iter()
            .chain(draining(node))
            .chain(disconnected(cloud, node, bridges))
            .chain(throttles.map(|it| throttled(cloud, node, it)))
            .chain(full_slots.filter_map(|&slot| full_conntrack(cloud, node, slot)))
            .chain(bridges.iter().filter_map(|bridge| no_uplink(cloud, node, bridge)))
            .chain(bridges.iter().flat_map(|bridge| refusals(cloud, node, bridge)));
        found.extend(on_node.map(|finding| finding.on(node.host())));
    }
    found
}

fn revoked(node: &Node) -> Finding {
    let (host, id) = (node.host(), node.id);
    Check::Revoked.error(
        format!("{host} is revoked, so its guests are cut off from other nodes."),
        format!(
            "To let it back in, restart its agent with a token from `deuteron node token --host {host}`. \
             Otherwise: openstack network agent delete {id}"
        ),
    )
}

fn full_conntrack(cloud: &CloudState, node: &Node, slot: u16) -> Option<Finding> {
    let occupant = cloud.model.holder(Node::slots(node.id).claim(slot))?;
    let (name, host) = (cloud.label(occupant), node.host());
    let problem =
        format!("New connections of {name} fail on {host}, because its share of conntrack is full.");
    let remedy = format!(
        "If the traffic is honest, enlarge the table on {host}, or raise conntrack_per_port if that is the limit \
         which `ovs-appctl dpctl/ct-get-limits` shows."
    );
    Some(Check::FullConntrack.warning(problem, remedy).about(occupant))
}

fn throttled(cloud: &CloudState, node: &Node, &Throttle { port, metered, rate }: &Throttle) -> Finding {
    let (router, host) = (cloud.model.referrers::<Router>(port).next(), node.host());
    let subject = match router {
        Some(router) => format!("the gateway of {}", cloud.label(router.id)),
        None => cloud.label(port),
    };
    let packets = metered.packets(router.is_some());
    let limit = format!("So at most {rate} packets a second pass, out of {packets}.");
    let raise = format!("If the traffic is honest, raise upcalls_per_port on {host}.");
    let (problem, remedy) = match metered {
        ThrottleKind::Suspended => (
            format!(
                "The guest on {subject} sent too many ethertypes, so the agent on {host} has set its link down."
            ),
            "Stop the program in the guest that sends them.".into(),
        ),
        ThrottleKind::NewSent | ThrottleKind::AllSent => (
            format!("What {subject} sends has caused too many upcalls on {host}. {limit}"),
            format!("{raise} Otherwise stop the scan in the guest."),
        ),
        ThrottleKind::UnmatchedReceived | ThrottleKind::NewReceived | ThrottleKind::Floods => (
            format!("What others send to {subject} has caused too many upcalls on {host}. {limit}"),
            format!("{raise} Otherwise find the sender, and block it."),
        ),
        ThrottleKind::Fragments | ThrottleKind::OutsideFragments => (
            format!(
                "Too many datagrams to or from {subject}, or its project, stayed unfinished on {host}. {limit} \
                 Large pings and datagrams may fail."
            ),
            format!("`ovs-appctl dpctl/ipf-get-status -m` on {host} shows who sends them."),
        ),
    };
    let remedy = format!("This lasts a minute, and starts again if the traffic goes on. {remedy}");
    Check::Throttled.warning(problem, remedy).about(port)
}

fn dead_agent(cloud: &CloudState, node: &Node) -> Option<Finding> {
    let (host, id) = (node.host(), node.id);
    (!cloud.connected_agents.contains(&id)).then(|| {
        Check::DeadAgent.error(
            format!("The agent of {host} is not connected, so no new guest can start there."),
            format!(
                "Start deuteron-agent on {host}, and read its log. If the node is gone for good: \
                 openstack network agent delete {id}"
            ),
        )
    })
}

fn disconnected(cloud: &CloudState, node: &Node, bridges: &[BridgeReport]) -> Option<Finding> {
    let is_absent = |bridge: &&BridgeReport| !cloud.switches.contains_key(&(node.id, bridge.role.clone()));
    let absent: Vec<_> = bridges.iter().filter(is_absent).map(|bridge| &bridge.name).collect();
    let host = node.host();
    (!absent.is_empty()).then(|| {
        Check::DisconnectedBridge.error(
            format!("There is no OpenFlow connection from {} on {host}, so no change reaches there.", listed(absent)),
            format!("On {host}, check that ovs-vswitchd runs, and can reach the controller that `ovs-vsctl show` names."),
        )
    })
}

fn no_uplink(cloud: &CloudState, node: &Node, bridge: &BridgeReport) -> Option<Finding> {
    let Bridge::Physical(physnet) = &bridge.role else { return None };
    let switch = cloud.switches.get(&(node.id, bridge.role.clone()))?;
    let is_ours = |number: u32| {
        bridge
            .ports
            .iter()
            .any(|port| port.ofport == number && matches!(port.attachment, Attachment::Patch(_)))
    };
    let (name, host) = (&bridge.name, node.host());
    let uplinks = bridge.ports.iter().filter(|port| matches!(port.attachment, Attachment::UplinkPort(_)));
    let states = Vec::from_iter(uplinks.filter_map(|port| switch.ports.get(&port.ofport)));
    if !states.is_empty() && states.iter().all(|state| !state.is_live) {
        let names = listed(states.iter().map(|state| &state.name));
        return Some(Check::MissingUplink.error(
            format!("{name} on {host} is cut off from {physnet}, because {names} has no carrier."),
            "Check the cable and the switch's port. Its routers are on their standbys, where they have any.",
        ));
    }
    // Echoes cross the tunnels, so without those they say nothing of the uplink.
    if node.dead_physnets.contains(physnet) && !node.is_down {
        return Some(Check::MissingUplink.error(
            format!("The gateway {host} is not ready on {physnet}, or hears no upstream router there."),
            format!("Check the VLANs of the switch's port that {name} is on. Its routers are on their standbys, where they have any."),
        ));
    }
    // The host's own stack can be the way out, by the bridge's local port.
    switch.ports.keys().copied().all(is_ours).then(|| {
        Check::MissingUplink.warning(
            format!("{name} on {host} has no interface that leads to {physnet}."),
            format!("On {host}: ovs-vsctl add-port {name} INTERFACE"),
        )
    })
}

fn draining(node: &Node) -> Option<Finding> {
    let host = node.host();
    node.is_draining.then(|| {
        Check::Draining.warning(
            format!(
                "{host} is marked for draining, so it takes no new routers, appliances or floods to relay."
            ),
            format!("When the work on it is done: deuteron node undrain {host}"),
        )
    })
}

fn refusals(cloud: &CloudState, node: &Node, bridge: &BridgeReport) -> Vec<Finding> {
    let switch = cloud.switches.get(&(node.id, bridge.role.clone()));
    let refusals = switch.into_iter().flat_map(|switch| &switch.refused).map(|(record, reason)| {
        let whose = record.map_or("a deleted record".into(), |record| cloud.label(record));
        let finding = Check::RefusedFlows.error(
            format!("{} on {} refused a flow of {whose}: {reason}.", bridge.name, node.host()),
            "Read the log of ovs-vswitchd there. A full table needs a higher flow_limit, which \
             `ovs-vsctl list Flow_Table` shows.",
        );
        Finding { record: record.map(|record| record.uuid), ..finding }
    });
    refusals.collect()
}

/// Leaves out the nodes that differ only because they lack flows, which another check reports.
pub(super) fn drifted(cloud: &CloudState, differences: &[Difference]) -> Vec<Finding> {
    let (mut incomplete, mut changed) = (BTreeSet::new(), BTreeSet::new());
    for (&(node, _), switch) in &cloud.switches {
        incomplete.extend(switch.is_incomplete.then_some(node));
        changed.extend(switch.has_drifted.then_some(node));
    }
    let excused = incomplete.difference(&changed).filter_map(|&node| cloud.model.get(node));
    let excused: BTreeSet<_> = excused.map(Node::host).collect();
    differences.iter().filter(|it| !excused.contains(it.node.as_str())).filter_map(drift).collect()
}

/// A bridge that cannot be compared is named by another check.
fn drift(Difference { node, bridge, missing, unwanted, .. }: &Difference) -> Option<Finding> {
    let (missing, unwanted) = (missing.len(), unwanted.len());
    (missing + unwanted > 0).then(|| {
        let problem = format!(
            "Someone changed the flows of {bridge} on {node}: {missing} missing, {unwanted} unwanted."
        );
        let remedy = format!(
            "See them with `deuteron ofctl diff {node}`, and stop whatever else writes to that bridge."
        );
        Check::Drift.error(problem, remedy).on(node)
    })
}

pub(super) fn repaired(repairs: &Repairs, now: Timestamp) -> Vec<Finding> {
    let recent = repairs.repairs.iter().filter(|repair| now.duration_since(repair.at) < RECENT);
    let bridges: BTreeSet<_> = recent.map(|repair| (&repair.found.node, &repair.found.bridge)).collect();
    let warning = |(node, bridge): (&String, _)| {
        let problem =
            format!("Someone changed the flows of {bridge} on {node} a short while ago. That was repaired.");
        let remedy = "See what with `deuteron ofctl repairs`, and stop whatever else writes to that bridge.";
        Check::Repaired.warning(problem, remedy).on(node)
    };
    bridges.into_iter().map(warning).collect()
}
