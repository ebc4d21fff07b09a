//! QoS.

mod placement;
mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::Outcomes;

const MANAGED: [Outcomes; 4] = ["yyyy??", "yy----", "yy--??", "yy--??"];

pub fn fixture() -> Fixture {
    Fixture {
        kinds: vec![
            Kind::new("policy", "qos/policies", MANAGED, json!({"name": "gold"})).quota(Some("qos_policy")),
            Kind::new(
                "bandwidth_limit_rule",
                "qos/policies/<policy>/bandwidth_limit_rules",
                MANAGED,
                json!({"max_kbps": 5000}),
            )
            .quota(None),
            Kind::new(
                "packet_rate_limit_rule",
                "qos/policies/<policy>/packet_rate_limit_rules",
                MANAGED,
                json!({"max_kpps": 5, "direction": "ingress"}),
            )
            .quota(None),
            Kind::new(
                "dscp_marking_rule",
                "qos/policies/<policy>/dscp_marking_rules",
                MANAGED,
                json!({"dscp_mark": 26}),
            )
            .quota(None),
            Kind::new(
                "minimum_bandwidth_rule",
                "qos/policies/<policy>/minimum_bandwidth_rules",
                MANAGED,
                json!({"min_kbps": 1000}),
            )
            .quota(None),
        ],
        routes: &[("GET qos/rule-types", "yyyy-y"), ("GET qos/rule-types/*", "y-----")],
        service_plugin: "qos",
        probe: "extensions/qos",
        added_attribute: Some(("network", "qos_policy_id")),
        optional_prefix: Some("qos/"),
        route_examples: &[("rule-types/*", "rule-types/dscp_marking")],
        // It needs Placement.
        other_collections: &[("minimum_packet_rate_rule", "qos/policies/<policy>/minimum_packet_rate_rules")],
        ..Fixture::default()
    }
}
