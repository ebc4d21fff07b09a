//! Pools.

use std::collections::{BTreeSet, HashMap};

use deuteron_topology::features::load_balancer::{
    Algorithm, BalancedProtocol, HealthMonitor, L7Policy, Listener, LoadBalancer, Member, Persistence,
    PersistenceKind, Pool,
};
use deuteron_topology::{Id, Meta, Model};
use serde_json::Value as Json;

use super::component::inherit_project;
use super::declaration::parse_token;
use super::declaration::{
    NO_TLS, create_nested, declare, flatten_for_import, id_list, nested, referrer_list,
};
use super::{Quotas, invalid};
use crate::ApiError;
use crate::resource::{
    self, Field, Index, Input, Object, Registry, Result, Scalar, Transaction, Value, fields, parse,
};

type Attribute = resource::Attribute<Pool>;

const BALANCER: Field<Option<Id<LoadBalancer>>> = Field::new("loadbalancer_id", parse::optional_id);
const LISTENER: Field<Option<Id<Listener>>> = Field::new("listener_id", parse::optional_id);
const PERSISTENCE: Field<Option<Persistence>> = Field::new("session_persistence", parse_persistence);
const MEMBERS: Field<Vec<Object>> = nested("members");
const MONITOR: Field<Vec<Object>> = nested("healthmonitor");
const TLS_OPTIONS: [&str; 6] = [
    "tls_container_ref",
    "ca_tls_container_ref",
    "crl_container_ref",
    "tls_ciphers",
    "tls_versions",
    "alpn_protocols",
];

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    declare::<Pool>((registry, quotas), ["lbaas/pools", "pool", "pools"], |it| {
        it.with_defaults(blank)
            .with_name()
            .with_description()
            .attributes(fields! { Pool:
                "protocol" => protocol: Text = parse::choice, create_only, required;
                "lb_algorithm" => algorithm: Text = parse::choice, required;
            })
            .attributes([
                Attribute::input(BALANCER)
                    .shown(|it, _| it.balancer.into())
                    .create_only()
                    .reference::<LoadBalancer>()
                    .hidden(),
                Attribute::input(LISTENER).create_only(),
                Attribute::stored(PERSISTENCE, |it, kind| it.persistence = kind)
                    .shown(|it, _| Value::json(&it.persistence)),
                Attribute::input(MEMBERS)
                    .shown(|it, model| referrer_list::<Member>(model, it.id))
                    .create_only(),
                Attribute::input(MONITOR).create_only(),
                Attribute::derived("loadbalancers", |it, _| id_list([it.balancer])),
                Attribute::derived("listeners", |it, model| id_list(listeners_of(model, it.id))),
                Attribute::derived("healthmonitor_id", |it, model| {
                    model.referrers::<HealthMonitor>(it.id).next().map(|monitor| monitor.id).into()
                })
                .searchable(Scalar::Id),
                Attribute::fixed("tls_enabled", false, NO_TLS),
            ])
            .attributes(TLS_OPTIONS.map(|name| Attribute::fixed(name, Json::Null, NO_TLS)))
            .imported_as(|it| flatten_for_import(it, Some(("loadbalancers", BALANCER.name)), &["members"]))
            .before_create(place)
            .before_update(|_, _, pool, _| check(pool))
            .written(|tx, id, input| {
                if let Some(&listener) = input.non_null(LISTENER) {
                    tx.change(listener, |listener| listener.default_pool = Some(id))?;
                }
                for member in input.get(MEMBERS).into_iter().flatten() {
                    create_nested::<Member, _>(tx, member, "pool_id", id)?;
                }
                let mut monitors = input.get(MONITOR).into_iter().flatten();
                monitors.try_for_each(|it| create_nested::<HealthMonitor, _>(tx, it, "pool_id", id).map(drop))
            })
            .before_delete(|tx, pool| {
                tx.require_no::<L7Policy>(pool.id, "Conflict")?;
                tx.delete_referrers::<Member>(pool.id)?;
                tx.delete_referrers::<HealthMonitor>(pool.id)?;
                let mut listeners = tx.referrers::<Listener>(pool.id).into_iter();
                listeners.try_for_each(|id| tx.change(id, |listener| listener.default_pool = None))
            })
    });
}

fn blank(_: &Transaction, meta: Meta) -> Result<Pool> {
    let (protocol, algorithm) = (BalancedProtocol::Tcp, Algorithm::RoundRobin);
    Ok(Pool {
        id: Id::random(),
        meta,
        balancer: Id::NIL,
        admin_state_up: true,
        protocol,
        algorithm,
        persistence: None,
    })
}

fn listeners_of(model: &Model, pool: Id<Pool>) -> BTreeSet<Id<Listener>> {
    let by_policy = model.referrers::<L7Policy>(pool).map(|policy| policy.listener);
    model.referrers::<Listener>(pool).map(|listener| listener.id).chain(by_policy).collect()
}

/// A balancer's pools, by name.
#[derive(Default)]
struct Named(HashMap<String, Id<Pool>>);

impl Index for Named {
    type Record = Pool;

    fn add(&mut self, pool: &Pool) {
        self.0.entry(pool.meta.name.clone()).or_insert(pool.id);
    }
}

/// Inside a request for a whole load balancer, a pool with only a name is one that was given before.
pub(super) fn named_or_new(
    tx: &mut Transaction,
    balancer: Id<LoadBalancer>,
    sent: &Object,
) -> Result<Id<Pool>> {
    let name = sent.get("name").and_then(Json::as_str).filter(|_| !sent.contains_key("protocol"));
    let known = name.and_then(|name| tx.indexed(balancer, |pools: &mut Named| pools.0.get(name).copied()));
    known.map_or_else(|| create_nested(tx, sent, BALANCER.name, balancer), Ok)
}

fn parse_persistence(json: &Json) -> Result<Option<Persistence>> {
    if resource::is_blank(json) {
        return Ok(None);
    }
    let unsupported = ["persistence_timeout", "persistence_granularity"];
    let sent = parse::Object::new(json, &["type", "cookie_name", unsupported[0], unsupported[1]])?;
    if unsupported.iter().any(|&key| !json[key].is_null()) {
        return invalid("a whole address picks its member by a hash, which has no timeout or granularity.");
    }
    let kind = sent.required("type", parse::choice)?;
    let name =
        json.get("cookie_name").filter(|name| !resource::is_blank(name)).map(parse_token).transpose()?;
    if name.is_some() != (kind == PersistenceKind::AppCookie) {
        return invalid("APP_COOKIE needs a cookie_name, and no other type takes one.");
    }
    Ok(Some(Persistence { kind, cookie_name: name }))
}

fn place(tx: &mut Transaction, pool: &mut Pool, input: &Input) -> Result<()> {
    pool.balancer = match (input.non_null(LISTENER), input.non_null(BALANCER)) {
        (Some(&listener), _) if tx.find(listener)?.default_pool.is_some() => {
            return Err(ApiError::conflict("Conflict", "The listener has a default pool already."));
        }
        (Some(&listener), _) => inherit_project(tx, listener, &mut pool.meta)?,
        (None, Some(&balancer)) => inherit_project(tx, balancer, &mut pool.meta)?,
        (None, None) => return invalid("Give loadbalancer_id or listener_id."),
    };
    if input.non_null(BALANCER).is_some_and(|&named| named != pool.balancer) {
        return invalid("The listener belongs to another load balancer.");
    }
    check(pool)
}

fn check(pool: &Pool) -> Result<()> {
    let is_proxied = matches!(pool.protocol, BalancedProtocol::Http | BalancedProtocol::Proxy);
    let has_cookies = pool.persistence.as_ref().is_some_and(|it| it.kind != PersistenceKind::SourceIp);
    if !is_proxied && (has_cookies || pool.algorithm == Algorithm::LeastConnections) {
        return invalid("Only an HTTP pool can have cookies or LEAST_CONNECTIONS. The flows go by a hash.");
    }
    Ok(())
}
