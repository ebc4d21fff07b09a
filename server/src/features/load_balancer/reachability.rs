//! Refuses members that the flows cannot reach.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Member};
use deuteron_topology::{Id, Link, Model, Network, Port, Router, Subnet};

use super::invalid;
use crate::ApiError;
use crate::resource::{Index, Registry, Result, Transaction};

pub(super) fn register(registry: &mut Registry) {
    registry.extend::<Port>().updated(|tx, old, new| {
        if has_firewall(old) || !has_firewall(new) {
            return Ok(());
        }
        // Another project's balancer must not keep a firewall off a shared network.
        let balancers = tx.model().referrers::<LoadBalancer>(new.network);
        balancers
            .filter(|it| tx.caller().is_owner_or_admin(*it))
            .try_for_each(|it| check_firewalls(tx.model(), it))
    });
}

/// The other load balancers on its network, and on the networks that share a router with it.
fn neighbours<'m>(model: &'m Model, own: &LoadBalancer) -> impl Iterator<Item = &'m LoadBalancer> {
    let routers = model.referrers::<Port>(Router::interfaces_on(own.network)).filter_map(Port::interface_of);
    let interfaces =
        routers.flat_map(|it| model.referrers::<Port>(it)).filter(|it| it.interface_of().is_some());
    let networks: BTreeSet<Id<Network>> = interfaces.map(|port| port.network).chain([own.network]).collect();
    networks.into_iter().flat_map(|it| model.referrers::<LoadBalancer>(it)).filter(|it| it.id != own.id)
}

/// A member cannot be another load balancer, because the flows balance a packet only once.
pub(super) fn check_member(model: &Model, balancer: &LoadBalancer, member: &Member) -> Result<()> {
    // The neighbours are many, and a request may have a thousand members.
    let is_any_balancers = model.referrers::<LoadBalancer>(LoadBalancer::at(member.address)).next().is_some();
    if is_any_balancers && neighbours(model, balancer).any(|other| other.address == member.address) {
        return invalid(format_args!(
            "{} is a load balancer's address, and cannot be a member.",
            member.address
        ));
    }
    Ok(())
}

/// A project's members, by address.
#[derive(Default)]
struct Members(HashMap<IpAddr, Vec<Id<Member>>>);

impl Index for Members {
    type Record = Member;

    fn add(&mut self, member: &Member) {
        self.0.entry(member.address).or_default().push(member.id);
    }
}

/// Another project's members do not count, or it could reserve a shared network's addresses with them.
pub(super) fn check_address(tx: &Transaction, balancer: &LoadBalancer) -> Result<()> {
    let (model, project) = (tx.model(), Link::project(&balancer.meta.project_id));
    let Some(members) = tx.indexed(project, |all: &mut Members| all.0.get(&balancer.address).cloned()) else {
        return Ok(());
    };
    let near: BTreeSet<_> = neighbours(model, balancer).map(|other| other.id).collect();
    match members.into_iter().filter_map(|id| model.get(id)).find(|member| near.contains(&member.balancer)) {
        Some(Member { id, address, .. }) => Err(ApiError::conflict(
            "Conflict",
            format_args!("{address} is the member {id} of another load balancer. Give another vip_address."),
        )),
        None => Ok(()),
    }
}

fn has_firewall(port: &Port) -> bool {
    port.interface_of().is_some() && port.attached.get::<FirewallGroup>().is_some()
}

/// The flows drop balanced packets that would cross a router interface's firewall, which cannot filter them.
/// HAProxy's packets are filtered like a guest's.
pub(super) fn check_firewalls(model: &Model, balancer: &LoadBalancer) -> Result<()> {
    let mut interfaces = model.referrers::<Port>(Router::interfaces_on(balancer.network));
    if !interfaces.any(has_firewall) {
        return Ok(());
    }
    let in_flows = model.referrers::<Listener>(balancer.id).filter(|listener| !listener.is_proxied());
    let pools: BTreeSet<_> = in_flows.filter_map(|listener| listener.default_pool).collect();
    let is_outside = |member: &&Member| {
        !model.referrers::<Subnet>(balancer.network).any(|subnet| subnet.cidr.contains(&member.address))
    };
    let Some(member) = pools.into_iter().flat_map(|pool| model.referrers::<Member>(pool)).find(is_outside)
    else {
        return Ok(());
    };
    let message = format_args!(
        "A firewall on a router's interface cannot judge what load balancer {} sends from that network to {} \
         outside it. Put the balancer on its members' network, use an HTTP listener, or guard the guests' ports.",
        balancer.id, member.address
    );
    Err(ApiError::conflict("Conflict", message))
}
