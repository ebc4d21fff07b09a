//! Port mirroring.

mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::PRIVATE;

pub fn fixture() -> Fixture {
    let flow = json!({"tap_service_id": "<tap_service>", "source_port": "<web>", "direction": "BOTH"});
    Fixture {
        kinds: vec![
            Kind::new("tap_service", "taas/tap_services", PRIVATE, json!({"port_id": "<parent>"})),
            Kind::new("tap_flow", "taas/tap_flows", PRIVATE, flow),
        ],
        service_plugin: "taas",
        probe: "extensions/tap-mirror",
        other_collections: &[("tap_mirror", "taas/tap_mirrors")],
        ..Fixture::default()
    }
}
