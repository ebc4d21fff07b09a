use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, Fixture, Kind};

pub fn kinds(Fixture { api, port, .. }: &Fixture) -> Vec<Kind> {
    let name = format!("{}-sub", port.text("name"));
    let subport = api.port(&api.network("vxlan", "10.2.0.0/24"), json!({"name": name}));
    let subport = json!({"port_id": subport.id(), "segmentation_type": "vlan", "segmentation_id": 100});
    let base = json!({"port_id": port.id(), "sub_ports": [subport]});
    vec![Kind::owned("trunk", "trunks", DESCRIBED, base).contesting("port_id")]
}
