//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("log/logs", |site, n| {
            site.add("parent", "security-groups", json!({}));
            each("", n, |_| json!({"resource_type": "security_group", "resource_id": "<parent>"}))
        })
        .gone_with("security-groups/<parent>"),
    ];
    Cases { collections, ..Cases::default() }
}
