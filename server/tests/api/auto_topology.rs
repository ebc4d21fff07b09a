use futures_util::future::join_all;
use serde_json::json;

use crate::harness::*;
use crate::routers::external;

#[tokio::test]
async fn a_project_gets_one_routed_network_once_the_defaults_exist() {
    let cloud = Cloud::start().await;
    let (outside, red) = (external(&cloud).await, cloud.member_of("red"));
    let (own, dry_run) = ("auto-allocated-topology/red", "auto-allocated-topology/None?fields=dry-run");
    red.get(dry_run).await.refused(409, "AutoAllocationFailure");
    assert_eq!(cloud.update("network", &outside, json!({"is_default": true})).await["is_default"], true);
    let rival = json!({"is_default": true, "router:external": true});
    cloud.post("network", rival).await.refused(409, "DefaultExternalNetworkExists");
    red.get(own).await.refused(409, "AutoAllocationFailure");
    for (prefix, length) in [("10.0.0.0/8", 24), ("fd00::/48", 64)] {
        let pool =
            json!({"prefixes": [prefix], "default_prefixlen": length, "is_default": true, "shared": true});
        cloud.create("subnetpool", pool).await;
    }
    let reads = async {
        assert_eq!(red.get(dry_run).await.expect(200)["auto_allocated_topology"]["id"], "dry-run=pass");
        for method in ["GET", "DELETE"] {
            cloud.member_of("blue").send(method, own, "").await.refused(403, "PolicyNotAuthorized");
        }
    };
    cloud.unchanged_by(reads).await;

    let answers = join_all((0..5).map(|_| red.get(own))).await;
    let [network] = &red.list("network", "project_id=red").await[..] else { panic!("not one network") };
    assert_eq!(network.get("is_default"), None);
    for answer in answers {
        assert_eq!(answer.expect(200)["auto_allocated_topology"]["id"], network["id"]);
    }
    let port = red.port(network, json!({})).await;
    assert_eq!(addresses(&port), ["10.0.0.2", "fd00::2"]);
    let floating =
        red.create("floatingip", json!({"floating_network_id": id(&outside), "port_id": id(&port)})).await;
    red.delete("floatingip", &floating).await.expect(204);

    cloud.unchanged_by(async { red.send("DELETE", own, "").await.refused(409, "NetworkInUse") }).await;
    red.delete("port", &port).await.expect(204);
    red.send("DELETE", own, "").await.expect(204);
    assert!(red.list("router", "").await.is_empty() && cloud.list("port", "").await.is_empty());
    assert_ne!(red.get(own).await.expect(200)["auto_allocated_topology"]["id"], network["id"]);
}

#[tokio::test]
async fn a_network_that_is_not_external_does_not_become_the_default() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"is_default": true})).await;
    assert_eq!(network["is_default"], false);
    cloud.update("network", &network, json!({"is_default": true})).await;
    assert_eq!(
        cloud.update("network", &network, json!({"router:external": true})).await["is_default"],
        false
    );
}
