//! What can be wrong with a port, a network, a router or a subnet.

use std::collections::{BTreeMap, HashSet};

use deuteron_protocol::{Attachment, Bridge, NodeReport};
use deuteron_topology::{Appliance, Id, Network, Node, Port, Router, Segment, Subnet, address_number};

use super::{Check, CloudState, Finding, listed};

const NEARLY_FULL_PERCENT: u128 = 90;

/// A node, and the name of an interface there.
type Plug<'a> = (&'a NodeReport, &'a str);

pub(super) fn check(cloud: &CloudState, live: &HashSet<Id<Node>>) -> Vec<Finding> {
    let (model, plugs) = (&cloud.model, plugs(cloud));
    let plugs_of = |port: &Port| plugs.get(&port.id).map_or(&[][..], Vec::as_slice);
    let ports = model.all().filter_map(|port| {
        let finding = failed_binding(cloud, port).or_else(|| misplugged(cloud, port, plugs_of(port)))?;
        Some(finding.on(&port.binding.host).about(port.id))
    });
    let uncompiled = cloud.uncompiled.iter().map(|&record| {
        let problem = format!("Some flows of {} cannot be made, so it fails closed.", cloud.label(record));
        Check::RefusedFlows.error(problem, "The server's log has the reason.").about(record)
    });
    ports
        .chain(uncompiled)
        .chain(model.all().filter_map(|network| unmapped(cloud, network)))
        .chain(model.all().filter_map(|router| without_gateway(cloud, router, live)))
        .chain(model.all().filter_map(|subnet| nearly_full(cloud, subnet)))
        .collect()
}

fn plugs(cloud: &CloudState) -> BTreeMap<Id<Port>, Vec<Plug<'_>>> {
    let mut plugs = BTreeMap::<_, Vec<_>>::new();
    for report in cloud.reports.all::<NodeReport>() {
        for interface in report.bridges.iter().flat_map(|bridge| &bridge.ports) {
            if let Attachment::Guest(port) = interface.attachment {
                plugs.entry(port).or_default().push((report, interface.name.as_str()));
            }
        }
    }
    plugs
}

/// A node that has lost only the controller still forwards, as its peers' BFD shows.
pub(super) fn live_nodes(cloud: &CloudState) -> HashSet<Id<Node>> {
    let mut answering = HashSet::new();
    for report in cloud.reports.all::<NodeReport>() {
        let Some(switch) = cloud.switches.get(&(report.node(), Bridge::Tunnel)) else { continue };
        let peers = deuteron_ofcontroller::port_map::peer_states(report, &switch.ports);
        answering.extend(peers.filter(|&(_, is_live)| is_live).map(|(address, _)| address));
    }
    let is_live = |node: &&Node| {
        cloud.switches.contains_key(&(node.id, Bridge::Integration))
            || node.facts.local_ip.is_some_and(|address| answering.contains(&address))
    };
    cloud.model.all().filter(is_live).map(|node| node.id).collect()
}

fn failed_binding(cloud: &CloudState, port: &Port) -> Option<Finding> {
    if port.binding.host.is_empty() || port.node().is_some() {
        return None;
    }
    let (name, host) = (cloud.label(port.id), port.binding.host.escape_debug());
    let network = cloud.model.get(port.network)?;
    let failed = |why: &str| format!("The {name} cannot be bound to {host}: {why}.");
    let Some(node) = cloud.model.get(Node::id_of(&port.binding.host)) else {
        let remedy = "Start deuteron-agent there, with the --host that Nova uses.";
        return Some(Check::FailedBinding.error(failed("no agent has that host name"), remedy));
    };
    Some(match (network.segment_on(&node.facts), &network.segment) {
        (None, Segment::Flat { physnet } | Segment::Vlan { physnet, .. }) => Check::MissingMapping.error(
            failed(&format!("the node has no bridge for {physnet}")),
            format!("Add {physnet}:BRIDGE to [ovs] bridge_mappings on {host}, and restart its agent."),
        ),
        (None, segment) => Check::FailedBinding.error(
            failed(&format!("the node has no {} tunnels", segment.type_name())),
            format!("Set [ovs] local_ip and [agent] tunnel_types on {host}, and restart its agent."),
        ),
        (Some(_), _) => Check::FailedBinding.error(
            failed("the node is disabled, dead or full, or the vnic_type is not normal"),
            "The server's log has the reason. The binding is tried again when the node or the port changes.",
        ),
    })
}

fn misplugged(cloud: &CloudState, port: &Port, plugs: &[Plug]) -> Option<Finding> {
    // A subport has no interface but its parent's.
    let home = cloud.report(port.node().filter(|_| port.parent_port.is_none())?)?;
    let (name, host) = (|| cloud.label(port.id), &home.host);
    // A migration's other end may have an interface too.
    let is_other_end = |report: &NodeReport| {
        report.host != *host && port.bindings().any(|binding| binding.host == report.host)
    };
    let plugs: Vec<_> = plugs.iter().filter(|(report, _)| !is_other_end(report)).collect();
    let places = || listed(plugs.iter().map(|(report, interface)| format!("{interface} on {}", report.host)));
    match plugs[..] {
        // Agents plug these, and a dead one removes its own when it returns.
        _ if port.attached.get::<Appliance>().is_some() => None,
        [] => Some(Check::Unplugged.warning(
            format!("The {} is bound to {host}, but no interface there has its id.", name()),
            "That is normal while its guest is off. Otherwise restart the guest, so that Nova plugs it again.",
        )),
        [(report, _)] if report.host == *host => None,
        [_] => Some(Check::Unplugged.error(
            format!("The {} is bound to {host}, but plugged as {}.", name(), places()),
            format!("If its guest runs there: openstack port set --host HOST {}", port.id),
        )),
        _ => Some(Check::PluggedTwice.error(
            format!("The {} is plugged as {}. Only the newest on {host} carries traffic.", name(), places()),
            "On the node of each stale one: ovs-vsctl del-port INTERFACE",
        )),
    }
}

fn unmapped(cloud: &CloudState, network: &Network) -> Option<Finding> {
    let physnet = network.segment.physnet()?;
    let is_carried = cloud.model.all::<Node>().any(|node| network.segment_on(&node.facts).is_some());
    (!is_carried).then(|| {
        let problem = format!("No node has a bridge for {physnet}, which {} is on.", cloud.label(network.id));
        let remedy =
            format!("Add {physnet}:BRIDGE to [ovs] bridge_mappings on the nodes that are connected to it.");
        Check::MissingMapping.error(problem, remedy).about(network.id)
    })
}

fn without_gateway(cloud: &CloudState, router: &Router, live: &HashSet<Id<Node>>) -> Option<Finding> {
    let gateway = router.gateway.as_ref().filter(|_| router.admin_state_up)?;
    if gateway.nodes.iter().any(|node_binding| live.contains(&node_binding.node)) {
        return None;
    }
    let (name, outside) = (cloud.label(router.id), cloud.label(gateway.network));
    let hosts = listed(gateway.nodes.iter().filter_map(|it| cloud.model.get(it.node)).map(Node::host));
    let finding = if gateway.nodes.is_empty() {
        Check::NoGateway.error(
            format!("The {name} has no gateway node, so its guests have no SNAT."),
            format!("Run an agent with --gateway on a node that carries {outside}."),
        )
    } else {
        Check::NoGateway.error(
            format!("The {name} has no live gateway node, so its guests have no SNAT. It is on {hosts}."),
            format!(
                "Bring one back, or add another: openstack network agent add router --l3 AGENT {}",
                router.id
            ),
        )
    };
    Some(finding.about(router.id))
}

fn nearly_full(cloud: &CloudState, subnet: &Subnet) -> Option<Finding> {
    let pools =
        || subnet.allocation_pools.iter().map(|pool| address_number(pool.start)..=address_number(pool.end));
    // One that no project owns was made for a feature, and just large enough.
    let size = subnet.pooled_addresses().filter(|_| !subnet.meta.project_id.is_empty())?;
    let claimed = cloud.model.claimed(Subnet::addresses(subnet.id));
    let used = claimed.filter(|(address, _)| pools().any(|pool| pool.contains(address))).count() as u128;
    (used * 100 >= size.saturating_mul(NEARLY_FULL_PERCENT)).then(|| {
        let problem = format!(
            "The {} ({}) has used {used} of its {size} addresses.",
            cloud.label(subnet.id),
            subnet.cidr
        );
        let remedy = format!(
            "Widen its pools, or add a subnet: openstack subnet create --network {} --subnet-range CIDR NAME",
            subnet.network
        );
        Check::FullSubnet.warning(problem, remedy).about(subnet.id)
    })
}
