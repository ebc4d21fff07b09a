//! VPNs that carry nothing.

use deuteron_topology::features::vpn::{SiteConnection, VpnService};

use crate::doctor::{Check, Finding};
use crate::health::Estate;

pub fn affected(estate: &Estate) -> Vec<Finding> {
    let mut found = Vec::new();
    for service in estate.records::<VpnService>().into_iter().filter(|it| it.admin_state_up) {
        match estate.unserved(service.router.into(), service.id.into()) {
            Some(cause) => found.push(cause),
            None => found.extend(estate.model.referrers(service.id).filter_map(|it| down(estate, it))),
        }
    }
    found
}

fn down(estate: &Estate, connection: &SiteConnection) -> Option<Finding> {
    let id = (connection.admin_state_up && !connection.is_up).then_some(connection.id)?;
    let remedy = "Check that the other site answers on UDP ports 500 and 4500, and has the same key, ids, \
                  policies and prefixes.";
    Some(Check::feature("vpn-down").error(format!("The {} is down.", estate.name(id)?), remedy).about(id))
}
