//! Backups that earlier versions made must open for ever. None is ever made again or edited.

use std::path::PathBuf;

use deuteron_protocol::StatusUpdate;
use deuteron_server::backup::{self, Existing};
use deuteron_topology::{Mac, Neighbour};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::agents::{Agent, report};
use crate::harness::*;

pub fn sample(format: u64) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/samples/format-{format}.backup"))
}

#[tokio::test]
async fn the_sample_of_format_1_is_served() {
    let folder = TempDir::new().unwrap();
    let url = database_in(&folder).into();
    let summary = backup::restore(&url, &sample(1), Existing::Refuse, None, |_| {}).await.unwrap();
    assert_eq!((summary.records.len(), summary.faults().count()), (23, 0), "{summary:?}");
    let cloud = Cloud::start_in(folder, |_| {}, |_| {}).await;
    let port = cloud.list("port", "binding:host_id=node1").await.remove(0);
    assert_has(&port, json!({"dns_name": "web", "project_id": "blue"}));
    assert_eq!(cloud.list("floatingip", &format!("port_id={}", id(&port))).await.len(), 1);
    assert_eq!(cloud.list("network", "name=blå").await[0]["tags"], json!(["a", "b"]));
    let taken = json!({"network_id": port["network_id"], "mac_address": port["mac_address"]});
    cloud.post("port", taken).await.expect(409);
}

/// With `DEUTERON_NEW_SAMPLE` set, it stores one for a format that has none.
#[tokio::test]
async fn todays_format_has_a_sample() {
    let (cloud, folder) = (Cloud::start().await, TempDir::new().unwrap());
    make_every_kind(&cloud).await;
    let file = folder.path().join("backup");
    let summary = backup::save(&cloud.database().into(), &file, |_| {}).await.unwrap();
    assert_eq!(summary.faults().count(), 0, "{summary:?}");
    let text = std::fs::read_to_string(&file).unwrap();
    let header: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    let stored = sample(header["format"].as_u64().unwrap());
    if !stored.exists() && std::env::var_os("DEUTERON_NEW_SAMPLE").is_some() {
        std::fs::write(&stored, text).unwrap();
    }
    assert!(stored.exists(), "run this test with DEUTERON_NEW_SAMPLE=1, and add a test that serves the file");
}

async fn make_every_kind(cloud: &Cloud) {
    let mut node = report(1);
    node.facts.gateway = true;
    node.facts.bridge_mappings.insert("physnet1".into(), "br-ex".into());
    let _agent = Agent::join(cloud, &node).await;
    crate::import::populate(cloud).await;

    let first = async |kind, query| cloud.list(kind, query).await.remove(0);
    let (outside, router) = (first("network", "router:external=true").await, first("router", "").await);
    let named = json!({"floating_network_id": id(&outside), "dns_name": "www", "dns_domain": "shop.test."});
    cloud.create("floatingip", named).await;
    let hosted = format!("{}/l3-routers", path("agent", &first("agent", "agent_type=L3 agent").await));
    cloud.send("DELETE", &format!("{hosted}/{}", id(&router)), "").await.expect(204);
    cloud.send("POST", &hosted, json!({"router_id": id(&router)})).await.expect(201);
    let served = format!("{}/dhcp-networks", path("agent", &first("agent", "agent_type=DHCP agent").await));
    cloud
        .send("DELETE", &format!("{served}/{}", id(&first("network", "name=blå").await)), "")
        .await
        .expect(204);
    let pool =
        json!({"prefixes": ["10.128.0.0/16"], "default_prefixlen": 24, "is_default": true, "shared": true});
    cloud.create("subnetpool", pool).await;
    cloud.member_of("green").get("auto-allocated-topology/green").await.expect(200);

    let (network, address) = (id(&outside).parse().unwrap(), [203, 0, 113, 1].into());
    cloud.updates.send_replace(vec![StatusUpdate::Neighbour {
        network,
        address,
        mac: Some(Mac([2, 0, 0, 0, 0, 1])),
        project_id: "red".into(),
    }]);
    eventually(async || cloud.feed.model.borrow().get(Neighbour::id_of(network, address)).is_some()).await;
}
