//! Port forwarding.

mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::NESTED;

pub fn fixture() -> Fixture {
    let forwarding = json!({"external_port": 2222, "internal_port": 22, "internal_port_id": "<web>", "internal_ip_address": "10.20.0.10"});
    Fixture {
        kinds: vec![Kind::new(
            "port_forwarding",
            "floatingips/<floatingip>/port_forwardings",
            NESTED,
            forwarding,
        )],
        service_plugin: "port_forwarding",
        probe: "extensions/floating-ip-port-forwarding",
        added_attribute: Some(("floatingip", "port_forwardings")),
        ..Fixture::default()
    }
}
