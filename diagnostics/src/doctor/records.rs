//! What can be wrong with a port's binding, a network, a router or a subnet.

use deuteron_server::Evidence;
use deuteron_topology::{Network, Node, Port, Router, Segment, Subnet, address_number};

use super::survey::Survey;
use super::{Check, CloudState, Finding, listed};

const NEARLY_FULL_PERCENT: u128 = 90;

pub fn check(survey: &Survey) -> Vec<Finding> {
    let (cloud, model) = (survey.cloud, &survey.cloud.model);
    let ports = model.all().filter_map(|port| {
        Some(failed_binding(cloud, port)?.on(&port.binding.host).about(port.id).losing_traffic(true))
    });
    ports
        .chain(model.all().filter_map(|network| unmapped(cloud, network)))
        .chain(model.all().filter_map(|router| without_gateway(survey, router)))
        .chain(model.all().filter_map(|subnet| nearly_full(cloud, subnet)))
        .collect()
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
            format!("Give {physnet} a bridge in [ovs] bridge_mappings on {host}, and restart its agent."),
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

fn unmapped(cloud: &CloudState, network: &Network) -> Option<Finding> {
    let physnet = network.segment.physnet()?;
    let is_carried = cloud.model.all::<Node>().any(|node| network.segment_on(&node.facts).is_some());
    (!is_carried).then(|| {
        let problem = format!("No node has a bridge for {physnet}, which {} is on.", cloud.label(network.id));
        let remedy = format!(
            "Give {physnet} a bridge in [ovs] bridge_mappings on the nodes that are connected to it."
        );
        Check::MissingMapping.error(problem, remedy).about(network.id)
    })
}

/// Where its gateways are out, their findings name it. This is then told only if another node could step in.
fn without_gateway(survey: &Survey, router: &Router) -> Option<Finding> {
    let (cloud, gateway) = (survey.cloud, router.gateway.as_ref().filter(|_| router.admin_state_up)?);
    if survey.has_gateway(router) {
        return None;
    }
    let (name, outside) = (cloud.label(router.id), cloud.model.get(gateway.network)?);
    let spare = cloud.model.referrers::<Node>(Node::GATEWAYS).find(|node| {
        let is_enabled = Evidence::l3_agent(&cloud.model, node.id).is_some() && node.admin_state_up;
        let is_fit = cloud.has_agent(node.id) && !node.is_draining && survey.serves(node, router);
        is_enabled && is_fit && outside.segment_on(&node.facts).is_some()
    });
    let problem = match listed(gateway.nodes.iter().map(|it| cloud.host(it.node))) {
        hosts if hosts.is_empty() => format!("The {name} has no gateway node, so its guests have no SNAT."),
        hosts => {
            format!("The {name} has no working gateway node, so its guests have no SNAT. It is on {hosts}.")
        }
    };
    let finding = match spare {
        Some(node) => {
            let agent = Evidence::l3_agent(&cloud.model, node.id)?;
            Check::NoGateway.error(problem, format!("To put it on {}, run:", node.host())).run_if(
                cloud.is_confirmed(router.id, |it| &it.gateway),
                format!("openstack network agent add router --l3 {agent} {}", router.id),
            )
        }
        None if gateway.nodes.is_empty() => {
            let remedy =
                format!("Run an agent with --gateway on a node that carries {}.", cloud.label(outside.id));
            Check::NoGateway.error(problem, remedy)
        }
        None => return None,
    };
    Some(finding.about(router.id).losing_traffic(true))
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
        let remedy =
            format!("Widen its allocation pools, or add a subnet to {}.", cloud.label(subnet.network));
        Check::FullSubnet.warning(problem, remedy).about(subnet.id)
    })
}
