//! The checks of a whole load balancer, which run once in each write that changes any component.

use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{
    HealthMonitor, L7Policy, L7Rule, Listener, LoadBalancer, Member, Pool,
};

use super::component::Component;
use super::{l7, listener, proxy, reachability};
use crate::resource::{Registry, Result, Transaction};

pub(super) fn register(registry: &mut Registry) {
    watch::<LoadBalancer>(registry);
    watch::<Pool>(registry);
    watch::<Listener>(registry);
    watch::<Member>(registry);
    watch::<HealthMonitor>(registry);
    watch::<L7Policy>(registry);
    watch::<L7Rule>(registry);
}

fn watch<R: Component>(registry: &mut Registry) {
    registry
        .extend::<R>()
        .created(|tx, component| check_after_change(tx, component.balancer()))
        .updated(|tx, _, component| check_after_change(tx, component.balancer()))
        .written(|tx, id, _| check_after_write(tx, tx.get(id)?.balancer()))
        .deleted(|tx, component| check_after_change(tx, component.balancer()));
}

/// The options of one component may conflict with those of another, so any change checks the whole load
/// balancer.
fn check_after_change(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        tx.model().referrers(balancer).try_for_each(|it| listener::check(tx, it))?;
        tx.model().referrers(balancer).try_for_each(|it| l7::check_pool(tx, it))?;
        if tx.is_importing() { Ok(()) } else { proxy::ensure_appliance(tx, balancer) }
    })
}

/// Changes to other records can break these conditions, so they are not checked on deletions or health
/// reports.
fn check_after_write(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        let (model, balancer) = (tx.model(), tx.get(balancer)?);
        reachability::check_firewalls(model, balancer).and_then(|()| proxy::check_size(model, balancer))
    })
}
