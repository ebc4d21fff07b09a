use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, ENABLED, Fixture, Kind, SWITCHED};

pub fn kinds(Fixture { api, port, .. }: &Fixture) -> Vec<Kind> {
    let rules = json!({"firewall_rules": [api.create("firewall_rule", json!({"action": "allow"})).id()]});
    let policy = api.create("firewall_policy", rules.clone());
    let group = json!({"ports": [port.id()], "ingress_firewall_policy_id": policy.id()});
    vec![
        Kind::owned("firewall_rule", "fwaas/firewall_rules", ENABLED, json!({"action": "deny"})),
        Kind::owned("firewall_policy", "fwaas/firewall_policies", DESCRIBED, rules),
        // A group with ports can be deleted only while it is disabled.
        Kind::owned("firewall_group", "fwaas/firewall_groups", SWITCHED, group)
            .contesting("ports")
            .refusing_deletion("FirewallGroupInUse"),
    ]
}
