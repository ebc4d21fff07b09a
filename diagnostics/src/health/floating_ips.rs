//! Floating IPs that cannot be reached from outside.

use deuteron_topology::FloatingIp;

use super::{ASK_AN_OPERATOR, Estate, UNREACHABLE, hindrances};
use crate::doctor::Finding;

pub(super) fn check(estate: &Estate, ip: &FloatingIp) -> Option<Finding> {
    estate.uninstalled(ip).or_else(|| cut_off(estate, ip)).or_else(|| hindered(estate, ip))
}

fn hindered(estate: &Estate, ip: &FloatingIp) -> Option<Finding> {
    let node = estate.model.get(ip.target?.port)?.node()?;
    let finding = (estate.without_upstream(ip.id, estate.model.get(ip.network)?))
        .or_else(|| hindrances::full_share(estate, node, ip.id.into()));
    Some(finding?.about(ip.id))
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
