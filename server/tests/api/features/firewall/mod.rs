//! Firewalls.

mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::PRIVATE;

pub fn fixture() -> Fixture {
    let rule = json!({"firewall_rule_id": "<firewall_rule>"});
    Fixture {
        kinds: vec![
            Kind::new(
                "firewall_rule",
                "fwaas/firewall_rules",
                PRIVATE,
                json!({"action": "allow", "protocol": "tcp", "destination_port": "80:89"}),
            ),
            Kind::new(
                "firewall_policy",
                "fwaas/firewall_policies",
                PRIVATE,
                json!({"firewall_rules": ["<firewall_rule>"]}),
            ),
            Kind::new(
                "firewall_group",
                "fwaas/firewall_groups",
                PRIVATE,
                json!({"ingress_firewall_policy_id": "<firewall_policy>", "ports": ["<web>"]}),
            ),
        ],
        routes: &[
            ("PUT fwaas/firewall_policies/*/insert_rule", "yyy-??"),
            ("PUT fwaas/firewall_policies/*/remove_rule", "yyy-??"),
        ],
        variants: vec![("spare_rule", "firewall_rule", json!({}))],
        service_plugin: "firewall_v2",
        probe: "extensions/fwaas_v2",
        optional_prefix: Some("fwaas/"),
        action_bodies: vec![("insert_rule", json!({"firewall_rule_id": "<spare_rule>"}))],
        notified_actions: vec![
            ("firewall_policy", "remove_rule", rule.clone(), 200, "firewall_policy.update.remove_rule"),
            ("firewall_policy", "insert_rule", rule, 200, "firewall_policy.update.insert_rule"),
        ],
        before_delete: vec![("firewall_group", json!({"ports": []}))],
        ..Fixture::default()
    }
}
