//! Which requests are accepted and which are refused.

use serde_json::json;

use crate::site::assert_refused;

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        ("log", json!({"target_id": "<parent>"}), "not in that group"),
        ("log", json!({"resource_type": "snat"}), "security_group"),
    ];
    assert_refused("POST", 400, &cases).await;
}
