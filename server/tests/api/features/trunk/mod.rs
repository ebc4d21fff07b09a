//! Trunks.

mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::PRIVATE;

pub fn fixture() -> Fixture {
    let subport = json!({"port_id": "<child>", "segmentation_type": "vlan", "segmentation_id": 7});
    Fixture {
        kinds: vec![Kind::new(
            "trunk",
            "trunks",
            PRIVATE,
            json!({"port_id": "<parent>", "sub_ports": [subport]}),
        )],
        routes: &[
            ("GET trunks/*/get_subports", "yyyy??"),
            ("PUT trunks/*/add_subports", "yyy-??"),
            ("PUT trunks/*/remove_subports", "yyy-??"),
        ],
        service_plugin: "trunk",
        probe: "extensions/trunk",
        action_bodies: vec![(
            "add_subports",
            json!({"sub_ports": [{"port_id": "<on_shared_network>", "segmentation_type": "vlan", "segmentation_id": 8}]}),
        )],
        notified_actions: vec![
            ("trunk", "remove_subports", json!({"sub_ports": [subport]}), 200, "subports.delete.end"),
            ("trunk", "add_subports", json!({"sub_ports": [subport]}), 200, "subports.create.end"),
        ],
        ..Fixture::default()
    }
}
