//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("fwaas/firewall_rules", blank),
        case("fwaas/firewall_policies", |site, n| {
            site.add("rule", "fwaas/firewall_rules", json!({}));
            each("", n, |_| json!({"firewall_rules": ["<rule>"]}))
        }),
        case("fwaas/firewall_groups", |site, n| {
            site.add("policy", "fwaas/firewall_policies", json!({}));
            each("", n, |_| json!({"ingress_firewall_policy_id": "<policy>"}))
        }),
    ];
    let lists = vec![
        list_case(
            "fwaas/firewall_policies",
            "firewall_rules",
            1000,
            |site, n| json!({"firewall_rules": site.many("fwaas/firewall_rules", n, |_| json!({}))}),
        )
        .changed_by(&["remove_rule", "insert_rule"], |items| json!({"firewall_rule_id": items[0]})),
        list_case(
            "fwaas/firewall_groups",
            "ports",
            1000,
            |site, n| json!({"admin_state_up": false, "ports": site.ports(n)}),
        ),
    ];
    Cases { collections, lists, ..Cases::default() }
}
