//! Appliances that run nowhere.

use std::collections::HashSet;

use deuteron_topology::{Appliance, Id, Node};

use super::{Check, CloudState, Finding, listed};

pub(super) fn check(cloud: &CloudState, live: &HashSet<Id<Node>>) -> Vec<Finding> {
    cloud.model.all().filter_map(|appliance| unscheduled(cloud, appliance, live)).collect()
}

fn unscheduled(cloud: &CloudState, appliance: &Appliance, live: &HashSet<Id<Node>>) -> Option<Finding> {
    let (model, program) = (&cloud.model, appliance.program.name);
    let owner = appliance.owner_record();
    let name = format!("{program} of {}", cloud.label(owner));
    if let Some(node) = appliance.node(model).filter(|node| live.contains(node)) {
        let host = model.get(node)?.host();
        let problem = format!("The agent of {host} cannot run the {name}: {}.", appliance.problem.as_ref()?);
        let remedy = format!("Read the log of deuteron-agent on {host}. It keeps trying.");
        return Some(Check::NoAppliance.error(problem, remedy).on(host).about(owner));
    }
    let candidates = appliance.candidates(model);
    let hosts = listed(candidates.iter().filter_map(|&node| model.get(node)).map(Node::host));
    let finding = if candidates.is_empty() {
        let which = if appliance.router(model).is_some() {
            "one of the router's gateway nodes"
        } else {
            "a gateway node that carries its network"
        };
        Check::NoAppliance.error(
            format!("No node can run the {name}."),
            format!("Install {program} on {which}, restart that node's agent, and see that it is enabled."),
        )
    } else if candidates.iter().any(|node| live.contains(node)) {
        Check::NoAppliance.warning(
            format!("The {name} is on no live node yet."),
            "The controller moves it within seconds. If it does not, read the server's log.",
        )
    } else {
        Check::NoAppliance.error(
            format!("Every node that could run the {name} is dead: {hosts}."),
            format!("Bring one back, or add a gateway node that has {program}."),
        )
    };
    Some(finding.about(owner))
}
