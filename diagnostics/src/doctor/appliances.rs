//! Appliances that run nowhere, or cannot move.

use deuteron_topology::{Appliance, Handover, HandoverProgress, HandoverStep};

use super::survey::Survey;
use super::{Check, CloudState, Finding};

pub fn check(survey: &Survey) -> Vec<Finding> {
    let idle = |appliance| unscheduled(survey, appliance).map(|finding| finding.losing_traffic(true));
    survey.cloud.model.all().filter_map(|it| idle(it).or_else(|| stuck(survey.cloud, it))).collect()
}

fn stuck(cloud: &CloudState, appliance: &Appliance) -> Option<Finding> {
    let Some(Handover { port, step: HandoverStep::Starting, progress: HandoverProgress::Failed(reason) }) =
        &appliance.handover
    else {
        return None;
    };
    let (host, owner) = (&cloud.model.get(*port)?.binding.host, appliance.owner_record());
    let name = format!("{} of {}", appliance.program.name, cloud.label(owner));
    let problem = format!("The {name} cannot move to {host}, and stays where it is: {reason}.");
    let remedy = format!("Read the log of deuteron-agent on {host}. It keeps trying.");
    Some(Check::NoAppliance.warning(problem, remedy).on(host).about(owner))
}

fn unscheduled(survey: &Survey, appliance: &Appliance) -> Option<Finding> {
    let cloud = survey.cloud;
    let (model, program) = (&cloud.model, appliance.program.name);
    let owner = appliance.owner_record();
    let name = format!("{program} of {}", cloud.label(owner));
    if let Some(node) = appliance.node(model).filter(|&node| survey.forwards(node)) {
        let host = model.get(node)?.host();
        let problem = format!("The agent of {host} cannot run the {name}: {}.", appliance.problem.as_ref()?);
        let remedy = format!("Read the log of deuteron-agent on {host}. It keeps trying.");
        return Some(Check::NoAppliance.error(problem, remedy).on(host).about(owner));
    }
    let candidates = appliance.candidates(model);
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
    } else if candidates.iter().any(|&node| survey.forwards(node)) {
        Check::NoAppliance.warning(
            format!("The {name} is on no live node yet."),
            "The controller moves it within seconds. If it does not, read the server's log.",
        )
    } else {
        // The findings of those nodes name it.
        return None;
    };
    Some(finding.about(owner))
}
