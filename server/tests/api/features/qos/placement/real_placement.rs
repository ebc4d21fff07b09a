//! The reports in a real Placement on loopback. The test plays Nova.

use std::process::Command;

use deuteron_server::{PlacementConfig, ServiceEndpoint};
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use super::{capable, gold};
use crate::agents::{Agent, report};
use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/placement");

struct Placement(TempDir);

impl Drop for Placement {
    fn drop(&mut self) {
        drop(Command::new(SCRIPT).arg("stop").arg(self.0.path()).status());
    }
}

/// For a server with one CPU and this port.
async fn candidates(nova: &Client, port: &Value) -> Vec<Value> {
    let list = |items: &Value| {
        Vec::from_iter(items.as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned()))
    };
    let request = &port["resource_request"];
    let mut query = format!(
        "resources=VCPU:1&group_policy=none&same_subtree=_{}",
        list(&request["same_subtree"]).join(",_")
    );
    for group in request["request_groups"].as_array().unwrap() {
        let (class, amount) = group["resources"].as_object().unwrap().iter().next().unwrap();
        let (suffix, traits) = (id(group), list(&group["required"]).join(","));
        query += &format!("&resources_{suffix}={class}:{amount}&required_{suffix}={traits}");
    }
    // It is 400 until the traits exist.
    let answer = nova.get(&format!("/allocation_candidates?{query}")).await;
    answer.body["allocation_requests"].as_array().cloned().unwrap_or_default()
}

#[tokio::test]
async fn a_port_is_scheduled_where_there_is_room_and_no_further() {
    let placement = Placement(TempDir::new().unwrap());
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let started =
        Command::new(SCRIPT).arg("start").arg(placement.0.path()).arg(address.port().to_string()).status();
    assert!(started.unwrap().success());
    let url = format!("http://{address}");
    let mut settings = PlacementConfig::new(None, ServiceEndpoint::Fixed(url.parse().unwrap()));
    settings.token = "admin".parse().ok();
    let cloud = Cloud::configured(|config| config.placement = Some(settings)).await;
    let mut nova = cloud
        .with_header("x-auth-token", "admin")
        .with_header("openstack-api-version", "placement 1.36")
        .with_header("content-type", "application/json");
    nova.url = url;

    let mut agent = Agent::join(&cloud, &capable(1, 2500, 150)).await;
    let root = nova.send("POST", "/resource_providers", json!({"name": "compute1"})).await.expect(200);
    let cpus = json!({"resource_provider_generation": 0, "inventories": {"VCPU": {"total": 64}}});
    nova.send("PUT", &format!("/resource_providers/{}/inventories", root["uuid"].as_str().unwrap()), cpus)
        .await
        .expect(200);
    let [policy, _, _, network] = gold(&cloud).await;
    let port = cloud.port(&network, json!({"qos_policy_id": id(&policy)})).await;
    let boot = async || {
        eventually(async || !candidates(&nova, &port).await.is_empty()).await;
        let allocations = candidates(&nova, &port).await[0]["allocations"].take();
        let claim = json!({"allocations": allocations, "project_id": "p", "user_id": "u", "consumer_generation": null});
        let server = format!("/allocations/{}", Uuid::new_v4());
        nova.send("PUT", &server, claim).await.expect(204);
        server
    };

    // First the packets run out, and then the bandwidth.
    let first = boot().await;
    assert!(candidates(&nova, &port).await.is_empty());
    agent.tell(&capable(1, 2500, 1000)).await;
    let second = boot().await;
    assert!(candidates(&nova, &port).await.is_empty());

    // As Neutron derives them.
    for (uuid, name) in [
        ("1b3fbba6-730a-5bac-ab80-57c3b37fe92e", "compute1:Open vSwitch agent"),
        ("0bab8bb7-a606-5f63-bf19-9e589f1536d9", "compute1:Open vSwitch agent:br-ex"),
    ] {
        assert_eq!(nova.get(&format!("/resource_providers/{uuid}")).await.expect(200)["name"], name);
    }

    agent.tell(&report(1)).await;
    for server in [first, second] {
        nova.send("DELETE", &server, "").await.expect(204);
    }
    eventually(async || {
        nova.get("/resource_providers").await.expect(200)["resource_providers"].as_array().unwrap().len() == 1
    })
    .await;
}
