use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, Fixture, Kind};

pub fn kinds(Fixture { api, port, .. }: &Fixture) -> Vec<Kind> {
    let policy = api.create("policy", json!({"name": port["name"]}));
    api.update(port, json!({"qos_policy_id": policy.id()}));
    let limits = format!("qos/policies/{}/bandwidth_limit_rules", policy.id());
    vec![
        Kind::owned("policy", "qos/policies", DESCRIBED, json!({})),
        Kind::new("bandwidth_limit_rule", limits, &["max_kbps"], json!({}))
            .with_range("max_kbps", 1000..1_000_000)
            .nameless(&["max_burst_kbps"])
            .contesting("direction"),
    ]
}
