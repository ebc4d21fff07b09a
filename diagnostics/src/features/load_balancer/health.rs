//! Balancers that turn their clients away.

use deuteron_topology::features::load_balancer::{L7Policy, Listener, LoadBalancer, Member, Pool};

use super::members::port_of;
use crate::doctor::{Check, Finding, listed};
use crate::health::Estate;

const NO_MEMBER: Check = Check::feature("no-working-member");
const FAILING_MEMBER: Check = Check::feature("failing-member");

pub fn affected(estate: &Estate) -> Vec<Finding> {
    let (model, mut found) = (estate.model, Vec::new());
    for balancer in estate.records::<LoadBalancer>().into_iter().filter(|it| it.admin_state_up) {
        let id = balancer.id;
        found.extend(estate.uninstalled(balancer).or_else(|| estate.unserved(id.into(), id.into())));
        found.extend(model.referrers(id).filter_map(|listener| without_pool(estate, listener)));
        found.extend(model.referrers(id).filter_map(|pool| short_of_members(estate, pool)));
    }
    found
}

fn without_pool(estate: &Estate, listener: &Listener) -> Option<Finding> {
    let has_policies = estate.model.referrers::<L7Policy>(listener.id).any(|it| it.admin_state_up);
    if !listener.admin_state_up || listener.default_pool.is_some() || has_policies {
        return None;
    }
    let (name, balancer) = (estate.name(listener.id)?, estate.name(listener.balancer)?);
    let problem = format!("The {name} of {balancer} has no pool, so it serves no client.");
    Some(NO_MEMBER.error(problem, "Give it a pool that has members.").about(listener.id))
}

fn short_of_members(estate: &Estate, pool: &Pool) -> Option<Finding> {
    let model = estate.model;
    let policies = model.referrers::<L7Policy>(pool.id).filter(|it| it.admin_state_up);
    let mut listeners =
        model.referrers::<Listener>(pool.id).chain(policies.filter_map(|it| model.get(it.listener)));
    let is_used = listeners.any(|it| it.admin_state_up);
    // Without a monitor, only its port tells of a member. Another project's port must tell nothing.
    let works = |member: &&Member| {
        let port = port_of(model, member).filter(|port| port.meta.project_id == pool.meta.project_id);
        member.is_in_service() && !port.is_some_and(|port| estate.is_out_of_reach(port))
    };
    let members = model.referrers::<Member>(pool.id).filter(|it| it.admin_state_up && pool.admin_state_up);
    let (working, failing): (Vec<_>, Vec<_>) = members.partition(works);
    let is_exhausted = is_used && working.iter().all(|member| member.weight == 0);
    if !is_exhausted && failing.is_empty() {
        return None;
    }
    let (name, balancer) = (estate.name(pool.id)?, estate.name(pool.balancer)?);
    let places = listed(failing.iter().map(|member| member.checked_at().to_string()));
    let remedy = match failing.is_empty() {
        true => "Enable the pool, and give it an enabled member whose weight is above 0.".into(),
        false => format!(
            "Check that the service runs at {places}, and that its security groups let in the balancer's subnet."
        ),
    };
    let finding = if is_exhausted {
        NO_MEMBER
            .error(format!("The {name} of {balancer} has no working member, so it serves no client."), remedy)
    } else {
        FAILING_MEMBER.warning(format!("In {name} of {balancer}, some members do not work."), remedy)
    };
    Some(finding.about(pool.id))
}
