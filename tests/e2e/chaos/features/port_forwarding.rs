use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, Fixture, Kind};

pub fn kinds(Fixture { api, port, external, .. }: &Fixture) -> Vec<Kind> {
    let floating = api.create("floatingip", json!({"floating_network_id": external.id()}));
    let path = format!("floatingips/{}/port_forwardings", floating.id());
    let address = &port["fixed_ips"][0]["ip_address"];
    let base = json!({"protocol": "tcp", "internal_port_id": port.id(), "internal_ip_address": address});
    vec![Kind::new("port_forwarding", path, DESCRIBED, base).nameless(&["external_port", "internal_port"])]
}
