//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

pub(super) fn cases() -> Cases {
    let collections = vec![case("trunks", |site, n| {
        let ports = site.ports(n);
        each("", n, |n| json!({"port_id": ports[n]}))
    })];
    let lists = vec![
        list_case("trunks", "sub_ports", 1000, |site, n| {
            let ports = site.ports(n);
            let subport = |n: usize| json!({"port_id": ports[n], "segmentation_type": "vlan", "segmentation_id": n + 1});
            json!({"port_id": "<port>", "sub_ports": list(n, subport)})
        }).changed_by(&["remove_subports", "add_subports"], |items| json!({"sub_ports": items})),
    ];
    Cases { collections, lists, ..Cases::default() }
}
