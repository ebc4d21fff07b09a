//! Which requests are accepted and which are refused.

use serde_json::{Value, json};

use crate::every_feature::assert_survives_import;
use crate::harness::*;
use crate::site::{PROJECT, Site, assert_refused, refused_for, with_policy};

async fn post_mirror(client: &Client, site: &Site, changes: Value) -> Answer {
    let mut mirror = json!({
        "project_id": PROJECT, "port_id": id(&site.records["web"]), "directions": {"IN": "7", "OUT": 8},
        "remote_ip": "203.0.113.9", "mirror_type": "erspanv1",
    });
    mirror.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    client.send("POST", "taas/tap_mirrors", json!({"tap_mirror": mirror})).await
}

#[tokio::test]
async fn a_tap_flow_that_cannot_take_effect_is_not_created() {
    let cases = [
        ("tap_flow", json!({"source_port": "<parent>"}), "own port"),
        ("tap_flow", json!({"direction": "SIDEWAYS"}), "direction"),
        ("tap_flow", json!({"vlan_filter": "10-20"}), "SR-IOV"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn only_an_admin_mirrors_another_projects_port_and_nobody_a_routers() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let guest = cloud.port(&site.records["network"], json!({"project_id": "guest"})).await;
    site.owner.get(&path("port", &guest)).await.expect(200);
    site.post("tap_flow", json!({"source_port": id(&guest)})).await.expect(403);
    site.post("tap_service", json!({"port_id": id(&guest)})).await.expect(403);
    let mut flow = site.sent("tap_flow");
    flow["source_port"] = id(&guest).into();
    refused_for(
        cloud.send("POST", "taas/tap_flows", json!({"tap_flow": flow})).await,
        403,
        "tap flow's project",
    );
    flow["project_id"] = PROJECT.into();
    cloud.send("POST", "taas/tap_flows", json!({"tap_flow": flow})).await.expect(201);

    let interfaces =
        site.owner.get(&format!("ports?device_id={}", id(&site.records["router"]))).await.expect(200);
    let source_port = &interfaces["ports"][0]["id"];
    site.post("tap_flow", json!({"source_port": source_port})).await.refused(409, "PortInUse");
}

#[tokio::test]
async fn a_tap_service_with_a_smaller_mtu_is_refused_but_imported() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let narrow = cloud.create("network", json!({"project_id": PROJECT, "mtu": 1300})).await;
    let port = cloud.port(&narrow, json!({"project_id": PROJECT})).await;
    let service = site.post("tap_service", json!({"port_id": id(&port)})).await.expect(201);
    let to_service = json!({"tap_service_id": service["tap_service"]["id"]});
    refused_for(site.post("tap_flow", to_service.clone()).await, 400, "an MTU of at least 1450");

    cloud.update("network", &narrow, json!({"mtu": 1450})).await;
    site.post("tap_flow", to_service).await.expect(201);
    cloud.update("network", &narrow, json!({"mtu": 1300})).await;
    assert_survives_import(&site, &cloud, Cloud::start().await).await;
}

#[tokio::test]
async fn a_port_that_is_used_for_mirroring_remains_a_guests() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add("tap_service").await;
    site.add("tap_flow").await;
    post_mirror(&cloud, &site, json!({"port_id": id(&site.records["child"])})).await.expect(201);
    let add_interface = path("router", &cloud.create("router", json!({})).await) + "/add_router_interface";
    for port in ["web", "parent", "child"].map(|name| &site.records[name]) {
        refused_for(
            cloud.put("port", port, json!({"device_owner": "network:dhcp"})).await,
            409,
            "must remain",
        );
        refused_for(
            cloud.send("PUT", &add_interface, json!({"port_id": id(port)})).await,
            409,
            "must remain",
        );
        cloud.update("port", port, json!({"device_owner": "compute:nova"})).await;
    }
}

#[tokio::test]
async fn a_port_has_at_most_four_copies() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    post_mirror(&cloud, &site, json!({})).await.expect(201);
    for _ in 0..2 {
        site.post("tap_flow", json!({})).await.expect(201);
    }
    site.post("tap_flow", json!({})).await.refused(409, "OverQuota");
    post_mirror(&cloud, &site, json!({"directions": {"IN": 9}})).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn a_tap_mirror_is_checked_counted_and_imported() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    for (changes, reason) in [
        (json!({"directions": {}}), "give a tunnel id"),
        (json!({"directions": {"IN": 1, "BOTH": 2}}), "cannot be combined"),
        (json!({"directions": {"IN": 1024}}), "from 0 to 1023"),
        (json!({"remote_ip": "127.0.0.1"}), "another host"),
        (json!({"mirror_type": "vxlan"}), "mirror_type"),
    ] {
        refused_for(post_mirror(&cloud, &site, changes).await, 400, reason);
    }
    let created = post_mirror(&cloud, &site, json!({})).await.expect(201);
    assert_eq!(created["tap_mirror"]["directions"], json!({"IN": 7, "OUT": 8}));
    post_mirror(&cloud, &site, json!({"directions": {"BOTH": 8}}))
        .await
        .refused(409, "TapMirrorTunnelConflict");
    assert_survives_import(&site, &cloud, Cloud::start().await).await;

    cloud.send("PUT", &format!("quotas/{PROJECT}"), json!({"quota": {"tap_mirror": 1}})).await.expect(200);
    post_mirror(&cloud, &site, json!({"directions": {"BOTH": 9}})).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn a_member_creates_tap_mirrors_only_if_the_policy_says_so() {
    for (rules, status) in [("", 403), ("create_tap_mirror: 'rule:admin_or_member'", 201)] {
        let cloud = with_policy(rules).await;
        let site = Site::bare(&cloud).await;
        post_mirror(&site.owner, &site, json!({})).await.expect(status);
    }
}

#[tokio::test]
async fn deleting_a_port_deletes_what_mirrors_it_or_to_it() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    let count = async |kind: &str| {
        cloud.get(&format!("taas/{kind}")).await.expect(200)[kind].as_array().unwrap().len()
    };
    site.add("tap_service").await;
    site.add("tap_flow").await;
    site.post("tap_flow", json!({"source_port": "<child>"})).await.expect(201);
    post_mirror(&cloud, &site, json!({})).await.expect(201);
    for (port, left) in [("web", [1, 1, 0]), ("parent", [0, 0, 0])] {
        cloud.delete("port", &site.records[port]).await.expect(204);
        assert_eq!([count("tap_services").await, count("tap_flows").await, count("tap_mirrors").await], left);
    }
}
