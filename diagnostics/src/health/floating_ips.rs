//! Floating IPs that cannot be reached from outside.

use deuteron_topology::FloatingIp;

use super::{ASK_AN_OPERATOR, Estate, UNREACHABLE};
use crate::doctor::Finding;

pub(super) fn check(estate: &Estate, ip: &FloatingIp) -> Option<Finding> {
    estate.uninstalled(ip).or_else(|| cut_off(estate, ip))
}

/// Its guest's node serves it, if that has the external network. Otherwise its router does.
fn cut_off(estate: &Estate, ip: &FloatingIp) -> Option<Finding> {
    let model = estate.model;
    let (node, outside) = (model.get(model.get(ip.target?.port)?.node()?)?, model.get(ip.network)?);
    if !outside.uses_physnet_on(&node.facts) || !estate.has_lost(node, outside) {
        return None;
    }
    let problem =
        format!("The {} ({}) is cut off from its external network.", estate.name(ip.id)?, ip.address);
    Some(UNREACHABLE.error(problem, ASK_AN_OPERATOR).about(ip.id))
}
