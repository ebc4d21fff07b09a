use deuteron_server::NetworkType;
use deuteron_topology::{RESERVED_TUNNEL_IDS, TunnelType};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;

pub fn provider(kind: &str, physnet: Option<&str>, id: Option<u32>) -> Value {
    json!({"provider:network_type": kind, "provider:physical_network": physnet, "provider:segmentation_id": id})
}

#[tokio::test]
async fn clients_can_discover_the_api() {
    let cloud = Cloud::start().await;
    let answer = cloud.get("/").await;
    assert!(answer.headers["x-openstack-request-id"].to_str().unwrap().starts_with("req-"));
    assert_eq!(answer.body["versions"][0]["links"][0]["href"], format!("{}/v2.0/", cloud.url));
    for resource in cloud.get("").await.expect(200)["resources"].as_array().unwrap() {
        let path = resource["links"][0]["href"].as_str().unwrap().strip_prefix(&cloud.url).unwrap();
        for suffix in ["", "/", ".json"] {
            let body = cloud.get(&format!("{path}{suffix}")).await.expect(200);
            assert!(body[resource["collection"].as_str().unwrap()].is_array(), "{body}");
        }
    }
    assert!(cloud.list("extension", "").await.iter().any(|extension| extension["alias"] == "binding"));
    assert_eq!(cloud.get("extensions/provider").await.expect(200)["extension"]["alias"], "provider");
    cloud.get("extensions/teleport").await.expect(404);
    cloud.get("networksx").await.refused(404, "HTTPNotFound");
    cloud.get("/v3").await.refused(404, "HTTPNotFound");
    cloud.send("POST", "/", "").await.refused(405, "HTTPMethodNotAllowed");
}

#[tokio::test]
async fn a_network_is_created_changed_and_deleted() {
    let cloud = Cloud::start().await;
    let mut network = cloud.create("network", json!({"name": "a \"quoted\"\nname'; --"})).await;
    assert_has(&network, json!({"status": "ACTIVE", "revision_number": 1, "provider:network_type": "vxlan"}));
    assert_eq!(network["created_at"].as_str().unwrap().len(), "2030-01-01T00:00:00Z".len());
    assert_eq!(network.as_object_mut().unwrap().remove("is_default"), Some(json!(false)));
    assert_eq!(cloud.show("network", &network).await, network);

    let down = cloud.update("network", &network, json!({"admin_state_up": "no"})).await;
    assert_has(&down, json!({"status": "DOWN", "revision_number": 2, "name": network["name"]}));
    assert_eq!(cloud.update("network", &network, json!({"admin_state_up": false})).await, down);

    let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
    assert_has(
        &cloud.show("network", &network).await,
        json!({"subnets": [subnet["id"]], "revision_number": 3}),
    );
    let stale = cloud.with_header("if-match", "revision_number=2");
    stale.put("network", &network, json!({"name": "b"})).await.refused(412, "RevisionNumberConstraintFailed");
    stale.delete("network", &network).await.refused(412, "RevisionNumberConstraintFailed");

    let guest = cloud.port(&network, json!({})).await;
    cloud.port(&network, json!({"device_owner": "network:dhcp"})).await;
    cloud.delete("network", &network).await.refused(409, "NetworkInUse");
    cloud.delete("subnet", &subnet).await.refused(409, "SubnetInUse");
    cloud.delete("port", &guest).await.expect(204);
    cloud.with_header("if-match", "revision_number=3").delete("network", &network).await.expect(204);
    cloud.delete("security_group", &cloud.list("security_group", "").await[0]).await.expect(204);
    assert_eq!(cloud.feed.model.borrow().iter().count(), 0);
}

#[tokio::test]
async fn each_type_has_its_segment_and_mtu() {
    let cloud = Cloud::start().await;
    for (kind, physnet, id, mtu, in_use) in [
        ("vxlan", None, Some(7), 1450, "TunnelIdInUse"),
        ("geneve", None, Some(7), 1450, "TunnelIdInUse"),
        ("gre", None, Some(u32::MAX), 1458, "TunnelIdInUse"),
        ("vlan", Some("physnet1"), Some(7), 1500, "VlanIdInUse"),
        ("flat", Some("physnet1"), None, 1500, "FlatNetworkInUse"),
    ] {
        let wanted = provider(kind, physnet, id);
        let network = cloud.create("network", wanted.clone()).await;
        assert_has(&network, wanted.clone());
        assert_eq!(network["mtu"], mtu);
        cloud.post("network", wanted.clone()).await.refused(409, in_use);
        cloud.put("network", &network, json!({"mtu": mtu + 1})).await.refused(400, "InvalidInput");
        cloud.update("network", &network, wanted.clone()).await;
        cloud
            .put("network", &network, json!({"provider:segmentation_id": 8}))
            .await
            .refused(400, "InvalidInput");
        cloud.delete("network", &network).await.expect(204);
        cloud.create("network", wanted).await;
    }
    assert_eq!(cloud.create("network", provider("local", None, None)).await["mtu"], 1500);
}

#[tokio::test]
async fn project_networks_use_up_one_range_and_then_the_next() {
    let last_usable = RESERVED_TUNNEL_IDS.start() - 1;
    let cloud = Cloud::configured(|config| {
        let ml2 = &mut config.ml2;
        ml2.project_network_types = vec![NetworkType::Tunnel(TunnelType::Vxlan), NetworkType::Vlan];
        // All but the first of these ids are kept for routers.
        ml2.tunnel_ranges.insert(TunnelType::Vxlan, vec![last_usable..=0xff_ffff]);
        ml2.vlan_ranges = [("wire".to_owned(), vec![9..=9])].into();
        ml2.global_physnet_mtu = 9000;
        ml2.path_mtu = Some(2000);
        ml2.physical_network_mtus = [("wire".to_owned(), 4000)].into();
    })
    .await;
    assert_has(&cloud.network().await, json!({"provider:segmentation_id": last_usable, "mtu": 1950}));
    assert_has(&cloud.network().await, json!({"provider:segmentation_id": 9, "mtu": 4000}));
    cloud.post("network", json!({})).await.refused(503, "NoNetworkAvailable");
}

/// Field case A4.
#[tokio::test(flavor = "multi_thread")]
async fn one_of_twenty_gets_the_vlan() {
    let cloud = Cloud::start().await;
    let answers =
        join_all((0..20).map(|_| cloud.post("network", provider("vlan", Some("physnet1"), Some(5))))).await;
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 201);
    assert_eq!(won.len(), 1);
    lost.into_iter().for_each(|answer| answer.refused(409, "VlanIdInUse"));
}
