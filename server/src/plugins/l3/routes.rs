//! A router's extra routes.

use std::collections::BTreeSet;

use axum::http::Method;
use deuteron_topology::{Id, Model, Route, Router};
use serde_json::{Value as Json, json};

use super::gateway::GATEWAY_INFO;
use super::router::{external_subnets, interfaces, subnets_of};
use crate::ApiError;
use crate::plugins::ml2::subnet::parse_routes;
use crate::resource::parse::Object;
use crate::resource::{Attribute, Field, Registry, Result, Transaction, Value};

/// Whatever the quota.
const MAX_ROUTES: usize = 1_000;

const ROUTES: Field<Vec<Route>> = Field::new("routes", parse_routes);

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension("extraroute", "Neutron Extra Route", "Routers take extra routes.")
        .extension(
            "extraroute-atomic",
            "Atomically add/remove extra routes",
            "Routes can be added and removed without naming the others.",
        )
        .extend::<Router>()
        .attributes([Attribute::<Router>::stored(ROUTES, |router, routes| router.routes = routes)
            .shown(|router, _| Value::json(&router.routes))])
        .action(Method::PUT, "add_extraroutes", |tx, id, body| edit(tx, id, body, true))
        .action(Method::PUT, "remove_extraroutes", |tx, id, body| edit(tx, id, body, false))
        .before_create(|tx, router, _| check(tx.model(), router))
        .before_update(|tx, old, new, input| {
            if old.routes == new.routes && !input.has(GATEWAY_INFO) {
                return Ok(());
            }
            check(tx.model(), new)
        });
}

fn edit(tx: &mut Transaction, id: Id<Router>, body: &Json, add: bool) -> Result<Json> {
    let routes = |json: &Json| Object::new(json, &["routes"])?.required("routes", parse_routes);
    let named = Object::new(body, &["router"])?.required("router", routes)?;
    tx.change(id, |router| {
        if add {
            let held = BTreeSet::from_iter(router.routes.clone());
            router.routes.extend(named.into_iter().filter(|route| !held.contains(route)));
        } else {
            let named = BTreeSet::from_iter(named);
            router.routes.retain(|route| !named.contains(route));
        }
    })?;
    Ok(json!({"router": tx.shown(id)?}))
}

fn check(model: &Model, router: &Router) -> Result<()> {
    if router.routes.len() > MAX_ROUTES {
        let message = format_args!("A router can have at most {MAX_ROUTES} routes.");
        return Err(ApiError::bad_request("RoutesExhausted", message));
    }
    let inside = interfaces(model, router.id).flat_map(|port| subnets_of(model, port));
    let connected: Vec<_> = inside.chain(external_subnets(model, router)).map(|subnet| subnet.cidr).collect();
    let gateway = router.gateway.iter().filter_map(|gateway| model.get(gateway.port));
    let own: Vec<_> = interfaces(model, router.id).chain(gateway).flat_map(|port| port.addresses()).collect();
    for &Route { destination, nexthop } in &router.routes {
        let fault = if destination.addr().is_ipv4() != nexthop.is_ipv4() {
            "is of the other IP version"
        } else if !connected.iter().any(|cidr| cidr.contains(&nexthop)) {
            "is on none of the router's subnets"
        } else if own.contains(&nexthop) {
            "is the router's own address"
        } else {
            continue;
        };
        let message = format_args!("The next hop {nexthop} of the route to {destination} {fault}.");
        return Err(ApiError::bad_request("InvalidRoutes", message));
    }
    Ok(())
}
