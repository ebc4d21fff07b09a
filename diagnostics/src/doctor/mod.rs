//! Finds what is wrong with a cloud, and says what to do. The checks are pure, and `live` gathers
//! what they look at.
//!
//! The `survey` first settles which nodes, tunnels and uplinks are out. Each of those is one finding, which
//! names its effects, and the other checks leave out whatever it explains.

mod appliances;
mod cloud;
mod disabled;
mod finding;
#[cfg(test)]
pub(crate) mod fixtures;
mod flows;
mod interfaces;
pub mod live;
mod neighbours;
mod nodes;
mod probes;
mod records;
pub mod rounds;
mod shares;
mod survey;
#[cfg(test)]
mod tests;
mod uplinks;

pub use cloud::CloudState;
pub use finding::{Check, Command, DoctorReport, Finding, Severity, listed, quoted};
use survey::Survey;

use crate::Features;

fn findings(cloud: &CloudState, features: Features) -> Vec<Finding> {
    let survey = &Survey::of(cloud);
    let mut found = neighbours::of_server(cloud);
    if let Some(finding) = nodes::all_unreachable(survey) {
        found.push(finding);
        return found;
    }
    found.extend(nodes::check(survey));
    let checks = [
        uplinks::check,
        probes::check,
        flows::check,
        shares::check,
        interfaces::check,
        neighbours::of_nodes,
        records::check,
        appliances::check,
        disabled::check,
    ];
    let others = checks.into_iter().flat_map(|check| check(survey));
    let others = others.chain(features.iter().flat_map(|feature| feature.check(cloud)));
    found.extend(others.filter(|finding| !survey.explains(finding)));
    found
}
