//! Networks with several segments.

use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;

fn segment(kind: &str, physnet: Option<&str>, id: Option<u32>) -> Value {
    json!({"provider:network_type": kind, "provider:physical_network": physnet, "provider:segmentation_id": id})
}

#[tokio::test]
async fn a_network_holds_each_segment_and_binds_by_any() {
    let cloud = Cloud::start().await;
    let _node = Agent::join(&cloud, &report(1)).await;
    let (vlan, vxlan) = (segment("vlan", Some("physnet1"), Some(7)), segment("vxlan", None, Some(8)));
    let network = cloud.create("network", json!({"segments": [vlan, vxlan]})).await;
    assert_has(&network, json!({"segments": [vlan, vxlan], "mtu": 1450}));
    assert_eq!(network.get("provider:network_type"), None);
    assert_eq!(cloud.port(&network, json!({"binding:host_id": "node1"})).await["binding:vif_type"], "ovs");
    cloud.post("network", vxlan).await.refused(409, "TunnelIdInUse");

    let single = cloud.create("network", json!({"segments": [segment("gre", None, Some(9))]})).await;
    assert_eq!((single.get("segments"), &single["provider:segmentation_id"]), (None, &json!(9)));
}

#[tokio::test]
async fn segments_differ() {
    let cloud = Cloud::configured(|config| {
        config.ml2.vlan_ranges.insert("physnet1".into(), vec![5..=6]);
    })
    .await;
    let (any, exact) = (segment("vlan", None, None), segment("gre", None, Some(9)));
    cloud.post("network", json!({"segments": [any, any, any]})).await.refused(503, "NoNetworkAvailable");
    let network = cloud.create("network", json!({"segments": [any, any]})).await;
    assert_ne!(network["segments"][0], network["segments"][1]);
    cloud
        .post("network", json!({"segments": [exact, exact]}))
        .await
        .refused(400, "SegmentsContainDuplicateEntry");
    let both = json!({"segments": [exact], "provider:network_type": "gre"});
    cloud.post("network", both).await.refused(400, "SegmentsSetInConjunctionWithProviders");
    cloud.member_of("p").post("network", json!({"segments": [exact]})).await.expect(403);
}
