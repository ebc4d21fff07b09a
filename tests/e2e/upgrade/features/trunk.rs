use std::net::Ipv4Addr;

use deuteron_tests::frame::{Station, marked, parse_mac, with_vlan};
use deuteron_tests::json;

use super::{Checks, Cloud};

const VLAN: u16 = 101;

pub fn add(Cloud { site, front, back, .. }: &Cloud, checks: &mut Checks) {
    let ip = Ipv4Addr::new(10, 2, 0, 200);
    let (parent, subport) =
        (site.api.port(front, json!({})), site.api.port(back, json!({"fixed_ips": [{"ip_address": ip}]})));
    let subports = json!([{"port_id": subport.id(), "segmentation_type": "vlan", "segmentation_id": VLAN}]);
    let trunk = site.api.create("trunk", json!({"port_id": parent.id(), "sub_ports": subports}));
    let guest = site.boot("trunk", "node3", &parent);
    site.api.wait_for_status(&trunk, "ACTIVE");

    let sender = Station { mac: parse_mac(subport.text("mac_address")), ip };
    checks.list(&["trunks"]);
    checks.probe(move |Cloud { database, .. }| {
        let mut link = database.eth0();
        guest.eth0().send(&with_vlan(&marked(sender, database.station(), "subport"), VLAN));
        link.expect_mark("subport");
    });
}
