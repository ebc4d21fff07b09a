//! Which requests are accepted and which are refused.

use serde_json::json;

use crate::site::{Site, assert_refused, built_then_disabled, with_policy};

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        (
            "trunk",
            json!({"sub_ports": [{"port_id": "<web>", "segmentation_type": "gre"}]}),
            "vlan or inherit",
        ),
        (
            "trunk",
            json!({"sub_ports": [{"port_id": "<web>", "segmentation_type": "vlan", "segmentation_id": 4095}]}),
            "1 to 4094",
        ),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn a_duplicate_is_a_conflict() {
    let cases = [
        ("trunk", json!({"sub_ports": []}), "a trunk's parent"),
        ("trunk", json!({"port_id": "<web>"}), "a trunk's subport"),
    ];
    assert_refused("POST", 409, &cases).await;
}

#[tokio::test]
async fn a_policy_file_names_the_rule_as_neutron_does() {
    let cloud = with_policy("create_trunk: '!'").await;
    Site::bare(&cloud).await.post("trunk", json!({})).await.expect(403);
}

#[tokio::test]
async fn a_parent_port_stays_while_trunks_are_disabled() {
    let (cloud, site) = built_then_disabled("trunk").await;
    cloud.delete("port", &site.records["parent"]).await.refused(409, "PortInUseAsTrunkParent");
}
