//! Cases for the [cost tests](crate::cost).

use serde_json::{Value as Json, json};

use crate::cost::*;

/// A policy takes one for each direction, so each gets a policy.
fn qos_rules(site: &mut Site, count: usize, kind: &str, rule: Json) -> Records {
    let policies = site.many("qos/policies", count, |_| json!({}));
    policies.iter().map(|id| (format!("qos/policies/{id}/{kind}_rules"), rule.clone())).collect()
}

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("qos/policies", blank),
        case("qos/policies/*/bandwidth_limit_rules", |site, n| {
            qos_rules(site, n, "bandwidth_limit", json!({"max_kbps": 9}))
        }),
        case("qos/policies/*/packet_rate_limit_rules", |site, n| {
            qos_rules(site, n, "packet_rate_limit", json!({"max_kpps": 9}))
        }),
        case("qos/policies/*/dscp_marking_rules", |site, n| {
            qos_rules(site, n, "dscp_marking", json!({"dscp_mark": 26}))
        }),
        case("qos/policies/*/minimum_bandwidth_rules", |site, n| {
            qos_rules(site, n, "minimum_bandwidth", json!({"min_kbps": 9}))
        }),
        case("qos/policies/*/minimum_packet_rate_rules", |site, n| {
            qos_rules(site, n, "minimum_packet_rate", json!({"min_kpps": 9}))
        }),
    ];
    Cases { collections, ..Cases::default() }
}
