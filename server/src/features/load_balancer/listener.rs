//! Listeners, and which options and pools each protocol can have.

use std::collections::BTreeMap;

use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::features::load_balancer::{
    Algorithm, BalancedProtocol, ForwardedHeader, L7Policy, Listener, LoadBalancer, PersistenceKind, Pool,
    ProxyOptions,
};
use deuteron_topology::{Family, Id, Meta, Record};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::component::inherit_project;
use super::declaration::{
    NO_TLS, create_nested, declare, flatten_for_import, id_list, nested, referrer_list,
};
use super::{Quotas, invalid, pool};
use crate::ApiError;
use crate::resource::{self, Field, Object, Registry, Result, Transaction, Value, fields, parse};

type Attribute = resource::Attribute<Listener>;

pub(super) const BALANCER: &str = "loadbalancer_id";
const MAX_CIDRS: usize = 100;
const ALLOWED_CIDRS: Field<Option<Vec<IpNet>>> = Field::new("allowed_cidrs", |json| {
    let all = parse::list(json, |json| parse::cidr(json).or(parse::address(json).map(IpNet::from)))?;
    Ok(Some(all).filter(|all| !all.is_empty()))
});
const HEADERS: Field<BTreeMap<ForwardedHeader, bool>> = Field::new("insert_headers", parse_headers);
const DEFAULT_POOL: Field<Vec<Object>> = nested("default_pool");
const POLICIES: Field<Vec<Object>> = nested("l7policies");
const TLS_OPTIONS: [&str; 7] = [
    "default_tls_container_ref",
    "client_ca_tls_container_ref",
    "client_crl_container_ref",
    "tls_ciphers",
    "tls_versions",
    "alpn_protocols",
    "hsts_max_age",
];

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    declare::<Listener>((registry, quotas), ["lbaas/listeners", "listener", "listeners"], |it| {
        it.with_defaults(blank)
            .with_name()
            .with_description()
            .attributes(fields! { Listener:
                "loadbalancer_id" => balancer: Id = parse::id, create_only, required, reference<LoadBalancer>, hidden;
                "protocol" => protocol: Text = parse_protocol, create_only, required;
                "protocol_port" => port: Number = parse::port, create_only, required;
                "default_pool_id" => default_pool: Id = parse::optional_id, reference<Pool>;
                "connection_limit" => proxying.connection_limit: Number = parse_limit;
                "timeout_client_data" => proxying.timeout_client_data: Number =
                    |json| parse_timeout(json, ProxyOptions::default().timeout_client_data);
                "timeout_member_connect" => proxying.timeout_member_connect: Number =
                    |json| parse_timeout(json, ProxyOptions::default().timeout_member_connect);
                "timeout_member_data" => proxying.timeout_member_data: Number =
                    |json| parse_timeout(json, ProxyOptions::default().timeout_member_data);
            })
            .attributes([
                Attribute::stored(ALLOWED_CIDRS, |it, all| it.allowed_cidrs = all)
                    .shown(|it, _| Value::json(&it.allowed_cidrs)),
                Attribute::stored(HEADERS, |it, all| it.proxying.insert_headers = all).shown(|it, _| {
                    let all = it.proxying.insert_headers.iter();
                    Value::json(&BTreeMap::from_iter(all.map(|(header, is_on)| (header, is_on.to_string()))))
                }),
                Attribute::derived("loadbalancers", |it, _| id_list([it.balancer])),
                Attribute::input(DEFAULT_POOL).create_only(),
                Attribute::input(POLICIES)
                    .shown(|it, model| referrer_list::<L7Policy>(model, it.id))
                    .create_only(),
                Attribute::fixed("timeout_tcp_inspect", 0, "nothing inspects a connection's first bytes"),
                Attribute::fixed("sni_container_refs", json!([]), NO_TLS),
                Attribute::fixed("client_authentication", "NONE", NO_TLS),
                Attribute::fixed("hsts_include_subdomains", false, NO_TLS),
                Attribute::fixed("hsts_preload", false, NO_TLS),
            ])
            .attributes(TLS_OPTIONS.map(|name| Attribute::fixed(name, Json::Null, NO_TLS)))
            .imported_as(|it| flatten_for_import(it, Some(("loadbalancers", BALANCER)), &["l7policies"]))
            .before_create(|tx, it, _| {
                inherit_project(tx, it.balancer, &mut it.meta)?;
                match it.claims().into_iter().find_map(|claim| tx.model().holder(claim)) {
                    Some(other) => {
                        Err(ApiError::conflict("Conflict", format_args!("The {other} has that port.")))
                    }
                    None => Ok(()),
                }
            })
            .written(|tx, id, input| {
                if let Some(sent) = input.get(DEFAULT_POOL).and_then(|pools| pools.first()) {
                    let pool = pool::named_or_new(tx, tx.get(id)?.balancer, sent)?;
                    tx.change(id, |listener| listener.default_pool = Some(pool))?;
                }
                let mut policies = input.get(POLICIES).into_iter().flatten();
                policies.try_for_each(|it| create_nested::<L7Policy, _>(tx, it, "listener_id", id).map(drop))
            })
            .before_delete(|tx, listener| tx.delete_referrers::<L7Policy>(listener.id))
    });
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Listener> {
    Ok(Listener {
        id: Id::random(),
        meta,
        key: tx.free_key::<Listener>()?,
        balancer: Id::NIL,
        admin_state_up: true,
        protocol: BalancedProtocol::Tcp,
        port: 0,
        default_pool: None,
        allowed_cidrs: None,
        proxying: ProxyOptions::default(),
    })
}

fn parse_protocol(json: &Json) -> Result<BalancedProtocol> {
    match parse::choice(json) {
        Ok(BalancedProtocol::Proxy) | Err(_) => {
            invalid(format_args!("this provider has TCP, UDP, HTTP and HTTPS, not {json}."))
        }
        protocol => protocol,
    }
}

fn parse_limit(json: &Json) -> Result<i32> {
    match parse::nullable(json, |json| parse::within(json, -1..=Proxy::MAX_CONNECTIONS))? {
        Some(0) => invalid("zero would refuse everyone; disable the listener, or give -1 for no limit."),
        limit => Ok(limit.unwrap_or(-1)),
    }
}

fn parse_timeout(json: &Json, default: u32) -> Result<u32> {
    Ok(parse::nullable(json, |json| parse::within(json, 0..=i32::MAX as u32))?.unwrap_or(default))
}

fn parse_headers(json: &Json) -> Result<BTreeMap<ForwardedHeader, bool>> {
    if !json.is_null() && !json.is_object() {
        return invalid("expected an object.");
    }
    let headers = json.as_object().into_iter().flatten();
    headers.map(|(name, is_on)| Ok((parse::choice(&name.as_str().into())?, parse::boolean(is_on)?))).collect()
}

pub(super) fn check(tx: &Transaction, listener: &Listener) -> Result<()> {
    let (family, cidrs) =
        (Family::from(tx.get(listener.balancer)?.address), listener.allowed_cidrs.iter().flatten());
    if cidrs.clone().count() > MAX_CIDRS || cidrs.clone().any(|&prefix| Family::from(prefix) != family) {
        return invalid(format_args!(
            "allowed_cidrs takes {MAX_CIDRS} prefixes of the load balancer's IP version."
        ));
    }
    if !listener.is_proxied() && listener.proxying != ProxyOptions::default() {
        return invalid(
            "Only an HTTP listener has timeouts, headers and a connection limit. The others are in the flows.",
        );
    }
    listener.default_pool.map_or(Ok(()), |pool| check_pool(tx, listener, pool))
}

pub(super) fn check_pool(tx: &Transaction, listener: &Listener, id: Id<Pool>) -> Result<()> {
    use BalancedProtocol::{Http, Https, Proxy, Tcp, Udp};
    let Some(pool) = tx.model().get(id).filter(|pool| pool.balancer == listener.balancer) else {
        return Err(ApiError::not_found("NotFound", format_args!("The load balancer has no pool {id}.")));
    };
    let has_cookies = pool.persistence.as_ref().is_some_and(|it| it.kind != PersistenceKind::SourceIp);
    match (listener.protocol, pool.protocol) {
        (Http, Http | Proxy) => Ok(()),
        (Udp, Udp) | (Tcp, Tcp | Http | Https) | (Https, Tcp | Https) => {
            if has_cookies || pool.algorithm == Algorithm::LeastConnections {
                return invalid("Only a pool behind an HTTP listener can have cookies or LEAST_CONNECTIONS.");
            }
            Ok(())
        }
        (own, other) => {
            invalid(format_args!("A listener for {} cannot have a pool for {}.", json!(own), json!(other)))
        }
    }
}
