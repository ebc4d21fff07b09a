//! Routers that do not reach their external network.

use deuteron_topology::{Node, Router};

use super::{ASK_AN_OPERATOR, Estate, NO_WAY_OUT, hindrances};
use crate::doctor::Finding;

pub(super) fn check(estate: &Estate, router: &Router) -> Option<Finding> {
    let gateway = router.gateway.as_ref().filter(|_| router.admin_state_up)?;
    let outside = estate.model.get(gateway.network)?;
    let nodes = gateway.nodes.iter().filter_map(|it| estate.model.get(it.node));
    let is_silent = |node: &Node| estate.signs.is_silent(node.id);
    let left: Vec<_> =
        nodes.filter(|node| !estate.has_lost(node, outside) && !outside.is_lost_on(node)).collect();
    let finding = if left.is_empty() {
        let name = estate.name(router.id)?;
        let problem = format!("The {name} has no working gateway, so its guests have no SNAT.");
        NO_WAY_OUT.error(problem, ASK_AN_OPERATOR)
    } else if left.iter().copied().all(is_silent) {
        estate.not_known(router.id)?
    } else {
        let active = left.into_iter().find(|node| !is_silent(node))?;
        (estate.without_upstream(router.id, outside))
            .or_else(|| hindrances::on(estate, active.id, router.id.into(), Some(gateway.port)))?
    };
    Some(finding.about(router.id))
}
