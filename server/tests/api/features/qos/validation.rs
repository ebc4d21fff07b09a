//! Which requests are accepted and which are refused.

use serde_json::json;

use crate::every_feature::assert_survives_import;
use crate::harness::*;
use crate::routers::external;
use crate::site::{Site, assert_refused, built_then_disabled, refused_for, with_policy};

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        ("bandwidth_limit_rule", json!({"max_kbps": -1}), "a number from 0"),
        ("dscp_marking_rule", json!({"dscp_mark": 27}), "one of [0, 8"),
        ("minimum_bandwidth_rule", json!({"direction": "ingress"}), "only of what it sends"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn a_duplicate_is_a_conflict() {
    let cases = [("bandwidth_limit_rule", json!({"max_kbps": 9000}), "such a rule for that direction")];
    assert_refused("POST", 409, &cases).await;
}

#[tokio::test]
async fn an_update_cannot_undo_what_another_record_needs() {
    let cases = [
        ("network", json!({"qos_policy_id": "<policy>"}), "flat and VLAN networks"),
        ("bandwidth_limit_rule", json!({"max_kbps": 999}), "above its limit"),
    ];
    assert_refused("PUT", 409, &cases).await;
}

#[tokio::test]
async fn a_port_with_a_qos_policy_becomes_no_interface() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add("policy").await;
    let network = json!({"id": site.other_subnet("10.21.0.0/24").await["network_id"]});
    let port = site.owner.port(&network, json!({"qos_policy_id": id(&site.records["policy"])})).await;
    refused_for(site.join(json!({"port_id": id(&port)})).await, 409, "policy");
}

#[tokio::test]
async fn a_gateway_takes_a_null_qos_policy_and_no_other() {
    let cloud = Cloud::start().await;
    let (outside, member) = (external(&cloud).await, cloud.member_of("red"));
    let info = |policy| json!({"external_gateway_info": on(&outside, json!({"qos_policy_id": policy}))});
    let router = member.create("router", info(None)).await;
    assert_eq!(member.update("router", &router, info(None)).await, router);
    let policy = cloud.create("policy", json!({"shared": true})).await;
    member.put("router", &router, info(Some(id(&policy)))).await.refused(400, "HTTPBadRequest");
}

#[tokio::test]
async fn a_policy_file_names_the_rules_as_neutron_does() {
    let cloud = with_policy("update_policy_bandwidth_limit_rule: '!'").await;
    let mut site = Site::bare(&cloud).await;
    site.add("policy").await;
    site.add("bandwidth_limit_rule").await;
    site.put("bandwidth_limit_rule", json!({"max_kbps": 9})).await.expect(403);
}

#[tokio::test]
async fn a_network_takes_no_policy_while_qos_is_disabled() {
    let (cloud, _) = built_then_disabled("qos").await;
    cloud.post("network", json!({"qos_policy_id": null})).await.expect(400);
}

#[tokio::test]
async fn a_default_policy_and_its_network_survive_an_import() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    let site = Site::build(&source).await;
    let limit = site.owner.create("policy", json!({"is_default": true})).await;
    site.put("network", json!({"qos_policy_id": id(&limit)})).await.expect(200);
    assert_survives_import(&site, &source, target).await;
}
