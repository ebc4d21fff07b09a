//! Operating statuses, the status tree and statistics. All are derived.

use axum::http::{Method, StatusCode};
use deuteron_topology::features::load_balancer::{
    HealthMonitor, L7Policy, L7Rule, Listener, LoadBalancer, Member, Pool,
};
use deuteron_topology::{Appliance, Id, Model, Node};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::component::Component;
use super::component::is_monitored;
use super::traffic;
use crate::plugins::appliances;
use crate::resource::{Registry, Reply, Request, Result, Step};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum Status {
    Online,
    Offline,
    Degraded,
    Error,
    Draining,
    NoMonitor,
}

pub(super) trait OperatingStatus: Component {
    /// While it is enabled.
    fn health(&self, _: &Model) -> Status {
        Status::Online
    }

    fn status(&self, model: &Model) -> Status {
        let is_on = self.is_enabled() && model.get(self.balancer()).is_some_and(|it| it.admin_state_up);
        if is_on { self.health(model) } else { Status::Offline }
    }
}

/// Among the enabled components: `Error` if all have failed, and `Degraded` if some have.
fn aggregate<'m, R: OperatingStatus>(model: &Model, components: impl IntoIterator<Item = &'m R>) -> Status {
    let all: Vec<_> =
        components.into_iter().map(|it| it.status(model)).filter(|&it| it != Status::Offline).collect();
    match all.iter().filter(|it| matches!(it, Status::Error | Status::Degraded)).count() {
        0 => Status::Online,
        _ if all.iter().all(|&it| it == Status::Error) => Status::Error,
        _ => Status::Degraded,
    }
}

fn pools_of<'m>(model: &'m Model, listener: &Listener) -> Vec<&'m Pool> {
    let by_policy = model.referrers::<L7Policy>(listener.id).filter_map(|policy| policy.redirect_pool);
    let ids = std::collections::BTreeSet::from_iter(by_policy.chain(listener.default_pool));
    ids.into_iter().filter_map(|id| model.get(id)).collect()
}

impl OperatingStatus for LoadBalancer {
    fn health(&self, model: &Model) -> Status {
        match Node::any_fails(model, self.id) {
            true => Status::Error,
            false => aggregate::<Listener>(model, model.referrers(self.id)),
        }
    }
}

impl OperatingStatus for Listener {
    fn health(&self, model: &Model) -> Status {
        let is_served = !self.is_proxied() || appliances::works(model, self.balancer);
        let has_flows = !Node::any_fails(model, self.balancer);
        if is_served && has_flows { aggregate(model, pools_of(model, self)) } else { Status::Error }
    }
}

impl OperatingStatus for Pool {
    fn health(&self, model: &Model) -> Status {
        aggregate::<Member>(model, model.referrers(self.id))
    }
}

impl OperatingStatus for Member {
    fn health(&self, model: &Model) -> Status {
        match self.is_healthy {
            None if is_monitored(model, self.pool) => Status::Offline,
            None => Status::NoMonitor,
            Some(false) => Status::Error,
            Some(true) if self.weight == 0 => Status::Draining,
            Some(true) => Status::Online,
        }
    }
}

impl OperatingStatus for HealthMonitor {
    fn health(&self, model: &Model) -> Status {
        if appliances::works(model, self.balancer) { Status::Online } else { Status::Error }
    }
}

impl OperatingStatus for L7Policy {}
impl OperatingStatus for L7Rule {}

pub(super) fn register(registry: &mut Registry) {
    registry.state_mut::<traffic::ProxyCounters>();
    for pattern in ["lbaas/loadbalancers/*/status", "lbaas/loadbalancers/*/statuses"] {
        registry.route(Method::GET, pattern, |request, named, model| {
            Step::ok(&json!({"statuses": {"loadbalancer": tree(model, request.record(model, named[0])?)}}))
        });
    }
    registry
        .route(Method::GET, "lbaas/loadbalancers/*/stats", |request, named, model| {
            let id = request.record::<LoadBalancer>(model, named[0])?.id;
            statistics(request, model, id, model.referrers::<Listener>(id).map(|it| it.id).collect())
        })
        .route(Method::GET, "lbaas/listeners/*/stats", |request, named, model| {
            let listener: &Listener = request.record(model, named[0])?;
            statistics(request, model, listener.balancer, vec![listener.id])
        });
}

fn branch<R: OperatingStatus>(model: &Model, component: &R, mut further: Json) -> Json {
    (further["id"], further["name"]) =
        (json!(component.id()), json!(component.meta().map(|meta| &meta.name)));
    (further["provisioning_status"], further["operating_status"]) =
        ("ACTIVE".into(), json!(component.status(model)));
    further
}

fn tree(model: &Model, balancer: &LoadBalancer) -> Json {
    let member = |it: &Member| branch(model, it, json!({"address": it.address, "protocol_port": it.port}));
    let pool = |it: &Pool| {
        let mut pool =
            branch(model, it, json!({"members": Vec::from_iter(model.referrers(it.id).map(member))}));
        for monitor in model.referrers::<HealthMonitor>(it.id) {
            pool["health_monitor"] = branch(model, monitor, json!({"type": monitor.check}));
        }
        pool
    };
    let listener = |it: &Listener| {
        branch(model, it, json!({"pools": Vec::from_iter(pools_of(model, it).into_iter().map(pool))}))
    };
    branch(model, balancer, json!({"listeners": Vec::from_iter(model.referrers(balancer.id).map(listener))}))
}

fn statistics(
    request: &Request,
    model: &Model,
    balancer: Id<LoadBalancer>,
    listeners: Vec<Id<Listener>>,
) -> Result<Step> {
    let node = model.referrers::<Appliance>(balancer).find_map(|appliance| appliance.node(model));
    let registry = request.registry.clone();
    Ok(Step::Later(Box::pin(async move {
        Ok(Reply::json(StatusCode::OK, &json!({"stats": traffic::total(&registry, listeners, node).await})))
    })))
}
