//! The other ways in which Neutron lets a client write a path or a value.

use serde_json::json;

use crate::harness::*;
use crate::routers::external;
use crate::services::Site;

#[tokio::test]
async fn a_collection_takes_dashes_or_underscores_and_needs_no_prefix() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let document = cloud.get("openapi.json").await.expect(200);
    let paths = document["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object());
    let mut lists = Vec::from_iter(paths.map(|(path, _)| &path[1..]).filter(|path| !path.contains('{')));
    lists.retain(|path| !["", "openapi.json"].contains(path));
    assert!(lists.len() > 30, "{lists:?}");
    lists.extend(["qos/policies/<policy>/dscp_marking_rules", "floatingips/<floatingip>/port_forwardings"]);
    for path in lists {
        let usual = cloud.get(&site.fill(path)).await.expect(200);
        let bare = ["qos/", "fwaas/", "vpn/", "log/"].iter().find_map(|prefix| path.strip_prefix(prefix));
        for path in [path].into_iter().chain(bare) {
            for path in [path.replace('-', "_"), path.replace('_', "-")] {
                assert_eq!(cloud.get(&site.fill(&path)).await.expect(200), usual, "{path}");
            }
        }
    }
    let group = cloud.send("POST", "security_groups", json!({"security_group": {}})).await.expect(201);
    let path = format!("security_groups/{}", id(&group["security_group"]));
    cloud.send("PUT", &format!("{path}/tags/a_b-c"), "").await.expect(201);
    assert_eq!(cloud.get(&path).await.expect(200)["security_group"]["tags"], json!(["a_b-c"]));
    cloud.send("DELETE", &path, "").await.expect(204);
    cloud.get("loadbalancers").await.refused(404, "HTTPNotFound");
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
async fn a_lifetime_is_answered_as_it_was_sent_and_read_as_a_number() {
    let cloud = Cloud::start().await;
    for kind in ["ikepolicy", "ipsecpolicy"] {
        let policy = cloud.create(kind, json!({"lifetime": {"value": "1000"}})).await;
        assert_eq!(policy["lifetime"], json!({"units": "seconds", "value": "1000"}));
        for value in [json!(3000), json!("2000")] {
            let sent = json!({"lifetime": {"units": "seconds", "value": value}});
            assert_has(&cloud.update(kind, &policy, sent.clone()).await, sent);
        }
        assert_eq!(cloud.show(kind, &policy).await["lifetime"]["value"], 2000);
    }
}
