//! Health monitors.

use deuteron_topology::features::load_balancer::{
    BalancedProtocol, HealthCheck, HealthMonitor, Member, Pool,
};
use deuteron_topology::{Id, Meta};
use serde_json::Value as Json;

use super::component::inherit_project;
use super::component::is_monitored;
use super::declaration::{declare, flatten_for_import, id_list};
use super::{Quotas, invalid};
use crate::ApiError;
use crate::resource::{Attribute, Field, Registry, Result, Transaction, Value, fields, parse};

const METHODS: [&str; 9] = ["GET", "HEAD", "POST", "PUT", "DELETE", "TRACE", "OPTIONS", "CONNECT", "PATCH"];
const VERSION: Field<Option<bool>> = Field::new("http_version", |json| {
    parse::nullable(json, |json| {
        match json.as_str().map_or_else(|| json.to_string(), str::to_owned).as_str() {
            "1" | "1.0" => Ok(false),
            "1.1" => Ok(true),
            _ => invalid("expected 1.0 or 1.1."),
        }
    })
});

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    let names = ["lbaas/healthmonitors", "healthmonitor", "healthmonitors"];
    declare::<HealthMonitor>((registry, quotas), names, |it| {
        it.with_defaults(blank)
            .with_name()
            .attributes(fields! { HealthMonitor:
                "pool_id" => pool: Id = parse::id, create_only, required, reference<Pool>, hidden;
                "type" => check: Text = parse_check, create_only, required;
                "delay" => delay: Number = |json| parse::within(json, 1..=86_400), required;
                "timeout" => timeout: Number = |json| parse::within(json, 1..=86_400), required;
                "max_retries" => max_retries: Number = |json| parse::within(json, 1..=10), required;
                "max_retries_down" => max_retries_down: Number =
                    |json| Ok(parse::nullable(json, |json| parse::within(json, 1..=10))?.unwrap_or(3));
                "http_method" => http_method: Text =
                    |json| optional(json, "a method such as GET", |it| METHODS.contains(&it));
                "url_path" => url_path: Text = |json| optional(json, "a path such as /health", is_path);
                "expected_codes" => expected_codes: Text =
                    |json| optional(json, "200, 200,202 or 200-204", are_codes);
                "domain_name" => domain_name: Text = |json| optional(json, "a host name", is_host_name);
            })
            .attributes([
                Attribute::<HealthMonitor>::stored(VERSION, |it, is_new| it.is_http_1_1 = is_new)
                    .shown(|it, _| Value::json(&it.is_http_1_1.map(|is_new| if is_new { 1.1 } else { 1.0 }))),
                Attribute::derived("pools", |it: &HealthMonitor, _| id_list([it.pool])),
            ])
            .imported_as(|it| flatten_for_import(it, Some(("pools", "pool_id")), &[]))
            .before_create(|tx, monitor, _| {
                monitor.balancer = inherit_project(tx, monitor.pool, &mut monitor.meta)?;
                if !tx.referrers::<HealthMonitor>(monitor.pool).is_empty() {
                    return Err(ApiError::conflict("Conflict", "The pool has a health monitor already."));
                }
                complete(tx, monitor)
            })
            .before_update(|tx, _, monitor, _| complete(tx, monitor))
            .updated(|tx, _, monitor| forget_health(tx, monitor))
            .deleted(forget_health)
    });
}

fn blank(_: &Transaction, meta: Meta) -> Result<HealthMonitor> {
    Ok(HealthMonitor {
        id: Id::random(),
        meta,
        balancer: Id::NIL,
        pool: Id::NIL,
        admin_state_up: true,
        check: HealthCheck::Tcp,
        delay: 0,
        timeout: 0,
        max_retries: 0,
        max_retries_down: 3,
        http_method: None,
        url_path: None,
        expected_codes: None,
        is_http_1_1: None,
        domain_name: None,
    })
}

fn parse_check(json: &Json) -> Result<HealthCheck> {
    let known = "TCP, HTTP, HTTPS, TLS-HELLO and UDP-CONNECT";
    parse::choice(json).or_else(|_| invalid(format_args!("this provider has {known}, not {json}.")))
}

fn optional(json: &Json, what: &str, test: fn(&str) -> bool) -> Result<Option<String>> {
    parse::nullable(json, |json| parse::text_like(json, what, test))
}

fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.chars().all(|letter| letter.is_ascii_graphic())
}

fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
}

fn are_codes(text: &str) -> bool {
    let code =
        |text: &str| text.parse::<u16>().ok().filter(|code| text.len() == 3 && (100..600).contains(code));
    match text.split_once('-') {
        Some((first, last)) => code(first).zip(code(last)).is_some_and(|(first, last)| first <= last),
        None => text.split(',').all(|text| code(text.trim_matches(' ')).is_some()),
    }
}

fn complete(tx: &Transaction, it: &mut HealthMonitor) -> Result<()> {
    // A UDP service may be checked at a TCP port, but not the other way round.
    if it.check == HealthCheck::UdpConnect && tx.get(it.pool)?.protocol != BalancedProtocol::Udp {
        return invalid("Only a UDP pool can be checked by UDP-CONNECT.");
    }
    if !matches!(it.check, HealthCheck::Http | HealthCheck::Https) {
        let options = [&it.http_method, &it.url_path, &it.expected_codes, &it.domain_name];
        let has_options = it.is_http_1_1.is_some() || options.iter().any(|option| option.is_some());
        return if has_options {
            invalid("Only a check by HTTP or HTTPS takes HTTP's options.")
        } else {
            Ok(())
        };
    }
    it.http_method.get_or_insert_with(|| "GET".into());
    it.url_path.get_or_insert_with(|| "/".into());
    it.expected_codes.get_or_insert_with(|| "200".into());
    if !*it.is_http_1_1.get_or_insert(false) && it.domain_name.is_some() {
        return invalid("domain_name needs http_version 1.1.");
    }
    Ok(())
}

fn forget_health(tx: &mut Transaction, monitor: &HealthMonitor) -> Result<()> {
    if is_monitored(tx.model(), monitor.pool) {
        return Ok(());
    }
    tx.referrers::<Member>(monitor.pool)
        .into_iter()
        .try_for_each(|id| tx.change(id, |it| it.is_healthy = None))
}
