//! What can be wrong with a node as a whole: its agent, Open vSwitch's daemons, and their connections.

use deuteron_protocol::health::{NodeHealth, Outage};
use deuteron_topology::Node;

use super::survey::{NodeFault, Survey};
use super::{Check, CloudState, Finding, listed, quoted};

/// When no node answers, the fault is more likely with this server than with each of them.
pub fn all_unreachable(survey: &Survey) -> Option<Finding> {
    let Survey { cloud, nodes, .. } = survey;
    let is_unknown = |node: &Node| nodes.get(&node.id) == Some(&NodeFault::Unknown);
    (nodes.len() > 1 && cloud.model.all().all(is_unknown)).then(|| {
        let problem = format!(
            "The server at {} hears from none of the {} nodes, so it is not known whether they forward.",
            cloud.neighbours.own_url,
            nodes.len()
        );
        let remedy =
            "Check that the nodes run, and can reach that server's node port. Their agents log why not.";
        Check::IsolatedServer.error(problem, remedy).losing_traffic(!cloud.neighbours.has_live_peer)
    })
}

pub fn check(survey: &Survey) -> Vec<Finding> {
    let (cloud, mut found) = (survey.cloud, Vec::new());
    for node in cloud.model.all::<Node>() {
        let findings = match survey.nodes.get(&node.id) {
            Some(&fault) => [Some(out(survey, node, fault)), None],
            None => [agent(cloud, node), disconnected(cloud, node)],
        };
        found.extend(findings.into_iter().flatten().chain(draining(node)).map(|it| it.on(node.host())));
    }
    found
}

fn out(survey: &Survey, node: &Node, fault: NodeFault) -> Finding {
    let (host, delete) = (node.host(), format!("openstack network agent delete {}", node.id));
    let cloud = survey.cloud;
    let is_confirmed = cloud.is_confirmed(node.id, |it| &it.facts)
        && cloud.latest.as_ref().is_some_and(|it| node.is_revoked(it) == node.is_revoked(&cloud.model));
    let unanswered = format!("Neither the agent nor the switch of {host} answers");
    let finding = match fault {
        NodeFault::Revoked => {
            let remedy = format!(
                "To let it back in, restart its agent with a token from `deuteron node token --host={}`. \
                 Otherwise run:",
                quoted(host)
            );
            let problem = format!("{host} is revoked, so it is cut off from other nodes.");
            Check::Revoked.error(problem, remedy).run_if(is_confirmed, delete)
        }
        NodeFault::Unreachable => {
            return Check::DeadNode.error(
                format!(
                    "{unanswered}, so no change reaches there. Other nodes hear it, so it still forwards."
                ),
                format!("Check that {host} can reach this server's node port, and read its agent's log."),
            );
        }
        NodeFault::Dead | NodeFault::Unknown => {
            let rest = match fault {
                NodeFault::Dead => "and no other node hears it",
                _ => "and it is not known whether it still forwards",
            };
            let mut finding = Check::DeadNode.error(
                format!("{unanswered}, {rest}."),
                format!("Check that {host} is on and connected, and runs Open vSwitch and deuteron-agent."),
            );
            if is_confirmed {
                finding.remedy += " Only if it is gone for good, run:";
                finding = finding.run(delete);
            }
            finding
        }
        NodeFault::NoOvsdb { is_heard } => {
            let outage = survey.cloud.health(node.id).and_then(|health| health.ovsdb);
            let mut finding = no_ovsdb(host, outage.unwrap_or(Outage::Gone));
            finding.problem += match is_heard {
                Some(true) => " Without it, the switch takes no change.",
                Some(false) => " Without it the switch has stopped, and no other node hears it.",
                None => " Without it the switch takes no change, and it is not known whether it forwards.",
            };
            if is_heard == Some(true) {
                return finding;
            }
            finding
        }
        NodeFault::NoVswitchd => {
            let health = survey.cloud.health(node.id);
            let daemons = [
                ("ovs-vswitchd", health.and_then(|it| it.vswitchd)),
                ("ovsdb-server", health.and_then(|it| it.ovsdb)),
            ];
            let daemons =
                Vec::from_iter(daemons.into_iter().filter_map(|(name, outage)| Some((name, outage?))));
            Check::DeadVswitchd.error(
                format!(
                    "On {host}, {}.",
                    listed(daemons.iter().map(|&(name, it)| format!("{name} {}", fails(it))))
                ),
                format!(
                    "Read the log of {} on {host}, and restart Open vSwitch.",
                    listed(daemons.iter().map(|it| it.0))
                ),
            )
        }
    };
    survey.with_effects(finding, node, None)
}

fn fails(outage: Outage) -> &'static str {
    match outage {
        Outage::Gone => "takes no connection",
        Outage::Silent => "does not answer",
    }
}

fn agent(cloud: &CloudState, node: &Node) -> Option<Finding> {
    let host = node.host();
    let dead = |state: &str, verb: &str| {
        Check::DeadAgent.error(
            format!(
                "The agent of {host} {state}, so no new guest can start there. The switch is connected, but the \
                 state of the node's links, DHCP and metadata is not known."
            ),
            format!("Read the log of deuteron-agent on {host}, and {verb} it."),
        )
    };
    match cloud.agents.get(&node.id) {
        None => Some(dead("is not connected", "start")),
        Some(agent) if agent.is_silent => Some(dead("has fallen silent", "restart")),
        Some(agent) if agent.is_too_old => Some(Check::NotKnown.warning(
            format!("The state of the links, daemons and conntrack of {host} is not known, as its agent is too old."),
            format!("Upgrade deuteron-agent on {host}."),
        )),
        Some(agent) => daemons(host, agent.health.as_ref()?),
    }
}

fn no_ovsdb(host: &str, outage: Outage) -> Finding {
    Check::DeadOvsdb.error(
        format!("On {host}, ovsdb-server {}, so no new guest can start there.", fails(outage)),
        format!("Read the log of ovsdb-server on {host}, and restart it. The agent needs no restart."),
    )
}

/// On a node whose switch is not known to have stopped forwarding.
fn daemons(host: &str, health: &NodeHealth) -> Option<Finding> {
    if let Some(outage) = health.ovsdb {
        return Some(no_ovsdb(host, outage));
    }
    if let Some(outage) = health.vswitchd {
        return Some(Check::DeadVswitchd.error(
            format!("On {host}, the control socket of ovs-vswitchd {}, though its bridges are connected.", fails(outage)),
            format!("Read the log of ovs-vswitchd on {host}, and check that the agent has the folder of its sockets."),
        ));
    }
    let problem = format!(
        "The agent of {host} cannot set up its switch, so no new guest can start there: {}.",
        health.not_ready.as_ref()?
    );
    Some(Check::SwitchNotReady.error(problem, format!("Read the log of ovs-vswitchd on {host}.")))
}

fn disconnected(cloud: &CloudState, node: &Node) -> Option<Finding> {
    let bridges = cloud.report(node.id)?.bridges.iter();
    let absent = bridges.filter(|bridge| !cloud.switches.contains_key(&(node.id, bridge.role.clone())));
    let (absent, host) = (Vec::from_iter(absent.map(|bridge| &bridge.name)), node.host());
    (!absent.is_empty()).then(|| {
        Check::DisconnectedBridge.error(
            format!(
                "There is no working OpenFlow connection from {} on {host}, so no change reaches there.",
                listed(absent)
            ),
            format!(
                "On {host}, check that ovs-vswitchd can reach the controller that `ovs-vsctl show` names."
            ),
        )
    })
}

fn draining(node: &Node) -> Option<Finding> {
    let host = node.host();
    node.is_draining.then(|| {
        let problem = format!(
            "{host} is marked for draining, so it takes no new routers, appliances or floods to relay."
        );
        let end_of_options = if host.starts_with('-') { "-- " } else { "" };
        let finding = Check::Draining.warning(problem, "When the work on it is done, run:");
        finding.run(format!("deuteron node undrain {end_of_options}{}", quoted(host)))
    })
}
