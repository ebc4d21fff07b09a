//! Packet logs.

mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};

pub fn fixture() -> Fixture {
    Fixture {
        kinds: vec![Kind::new(
            "log",
            "log/logs",
            ["yy????", "yy----", "yy????", "yy????"],
            json!({"resource_type": "firewall_group", "resource_id": "<firewall_group>"}),
        )],
        routes: &[("GET log/loggable-resources", "yy----")],
        variants: vec![("group_log", "log", json!({"resource_type": "security_group"}))],
        service_plugin: "log",
        probe: "extensions/logging",
        optional_prefix: Some("log/"),
        ..Fixture::default()
    }
}
