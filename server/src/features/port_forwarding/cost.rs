//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("floatingips/*/port_forwardings", |site, n| {
            site.add("parent", "floatingips", json!({"floating_network_id": "<outside>"}));
            each("floatingips/<parent>/port_forwardings", n, |n| {
                json!({
                    "external_port": n + 1, "internal_port": n + 1, "internal_port_id": "<port>",
                    "internal_ip_address": "10.0.0.10",
                })
            })
        })
        .gone_with("ports/<port>"),
    ];
    Cases { collections, ..Cases::default() }
}
