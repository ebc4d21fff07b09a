//! The checks of a whole load balancer, which run once in each write that changes any component.

use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{
    HealthMonitor, L7Policy, L7Rule, Listener, LoadBalancer, Member, Pool,
};

use super::component::Part;
use super::{l7, listener, proxy, reach};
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

fn watch<R: Part>(registry: &mut Registry) {
    registry
        .extend::<R>()
        .created(|tx, part| settle(tx, part.balancer()))
        .updated(|tx, _, part| settle(tx, part.balancer()))
        .written(|tx, id, _| admit(tx, tx.get(id)?.balancer()))
        .deleted(|tx, part| settle(tx, part.balancer()));
}

/// Options on one part may rule out those of another, so any change has the whole balancer checked.
fn settle(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        tx.model().referrers(balancer).try_for_each(|it| listener::check(tx, it))?;
        tx.model().referrers(balancer).try_for_each(|it| l7::check_pool(tx, it))?;
        if tx.is_importing() { Ok(()) } else { proxy::provide(tx, balancer) }
    })
}

/// Other records can put a balancer at odds with these, so they hold up no deletion and no report of health.
fn admit(tx: &mut Transaction, balancer: Id<LoadBalancer>) -> Result<()> {
    tx.defer(balancer, |tx, balancer| {
        let (model, balancer) = (tx.model(), tx.get(balancer)?);
        reach::check_firewalls(model, balancer).and_then(|()| proxy::check_size(model, balancer))
    })
}
