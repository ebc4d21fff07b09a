//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("taas/tap_services", |site, n| {
            let ports = site.ports(n);
            each("", n, |n| json!({"port_id": ports[n]}))
        }),
        case("taas/tap_flows", |site, n| {
            site.add("parent", "taas/tap_services", json!({"port_id": "<port>"}));
            let ports = site.ports(n);
            each("", n, |n| json!({"tap_service_id": "<parent>", "source_port": ports[n], "direction": "BOTH"}))
        })
        .gone_with("taas/tap_services/<parent>"),
        case("taas/tap_mirrors", |site, n| {
            let ports = site.ports(n);
            each("", n, |n| {
                json!({"port_id": ports[n], "directions": {"IN": n}, "remote_ip": "203.0.113.9", "mirror_type": "gre"})
            })
        })
        .for_admins(),
    ];
    Cases { collections, ..Cases::default() }
}
