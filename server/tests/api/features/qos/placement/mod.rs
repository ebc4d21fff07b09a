//! Minimums that Nova's scheduler keeps: their rules, ports' requests, and the reports to Placement.

mod real_placement;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use deuteron_protocol::NodeReport;
use deuteron_server::{Login, PlacementConfig, ServiceEndpoint};
use deuteron_topology::RuleDirection;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::agents::{Agent, report};
use crate::harness::*;
use crate::import::{IMPORT, lists_of};
use crate::networks::provider;

const PACKETS: &str = "minimum_packet_rate_rule";
const BITS: &str = "minimum_bandwidth_rule";
const ALLOCATED: &str = "QosPlacementAllocationConflict";

/// Nothing answers at the listener.
async fn with_silent_placement() -> (Cloud, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let placement = PlacementConfig::new(None, ServiceEndpoint::Fixed(url));
    (Cloud::configured(|config| config.placement = Some(placement)).await, listener)
}

fn capable(number: u8, kbps: u32, kpps: u32) -> NodeReport {
    let mut report = report(number);
    report.facts.bridge_mappings = [("physnet1".into(), "br-ex".into())].into();
    report.facts.capabilities.bandwidths = [("physnet1".into(), kbps)].into();
    report.facts.capabilities.packet_rates = [(RuleDirection::Any, kpps)].into();
    report.facts.capabilities.hypervisor = Some(format!("compute{number}"));
    report
}

async fn add(client: &Client, policy: &Value, kind: &str, rule: Value) -> Answer {
    client.send("POST", &collection(kind).replace("<policy>", id(policy)), json!({kind: rule})).await
}

/// A policy of 1,000 kbit/s and 100 kpps, its two rules, and a flat network.
async fn gold(cloud: &Cloud) -> [Value; 4] {
    let policy = cloud.create("policy", json!({"shared": true})).await;
    let bits = add(cloud, &policy, BITS, json!({"min_kbps": 1000})).await.expect(201)[BITS].take();
    let packets =
        add(cloud, &policy, PACKETS, json!({"min_kpps": 100, "direction": "any"})).await.expect(201)[PACKETS]
            .take();
    let mut flat = provider("flat", Some("physnet1"), None);
    flat["shared"] = true.into();
    [policy, bits, packets, cloud.create("network", flat).await]
}

#[tokio::test]
async fn without_placement_nothing_is_asked_or_promised() {
    let cloud = Cloud::start().await;
    let policy = cloud.create("policy", json!({})).await;
    add(&cloud, &policy, PACKETS, json!({"min_kpps": 1})).await.refused(409, "QosRuleNotSupported");
    for path in [
        "extensions/qos-pps-minimum",
        "extensions/port-resource-request",
        "qos/rule-types/minimum_packet_rate",
    ] {
        cloud.get(path).await.expect(404);
    }
    assert_eq!(cloud.port(&cloud.network().await, json!({})).await.get("resource_request"), None);
}

#[tokio::test]
async fn packet_rates_must_agree() {
    let (cloud, _placement) = with_silent_placement().await;
    let policy = cloud.create("policy", json!({})).await;
    let least = async |kpps: i32, way: &str| {
        add(&cloud, &policy, PACKETS, json!({"min_kpps": kpps, "direction": way})).await
    };
    least(-1, "egress").await.expect(400);
    least(10, "egress").await.expect(201);
    least(10, "egress").await.refused(409, "QoSRulesConflict");
    least(10, "any").await.refused(409, "QoSRuleParameterConflict");
    least(0, "ingress").await.expect(201);
    let most =
        async |kpps: u32| add(&cloud, &policy, "packet_rate_limit_rule", json!({"max_kpps": kpps})).await;
    most(9).await.refused(409, "QoSRuleParameterConflict");
    most(0).await.expect(201);
    let port = cloud.port(&cloud.network().await, json!({"qos_policy_id": id(&policy)})).await;
    let resources = &port["resource_request"]["request_groups"][0]["resources"];
    assert_eq!(*resources, json!({"NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC": 10}));
    cloud.get("qos/rule-types/minimum_packet_rate").await.expect(200);

    let outside = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&outside, "198.51.100.0/24").await;
    let floating = json!({"floating_network_id": id(&outside), "qos_policy_id": id(&policy)});
    cloud.post("floatingip", floating).await.refused(409, "QosRuleNotSupported");
}

#[tokio::test]
async fn admins_see_a_ports_request_and_an_import_keeps_it() {
    let ((cloud, _first), (target, _second)) = (with_silent_placement().await, with_silent_placement().await);
    let [policy, bits, packets, network] = gold(&cloud).await;
    let port = cloud.member_of("blue").port(&network, json!({"qos_policy_id": id(&policy)})).await;
    assert_eq!(port.get("resource_request"), None);
    let ids = [bits, packets].map(|rule| Uuid::new_v5(&id(&port).parse().unwrap(), id(&rule).as_bytes()));
    let wanted = json!({"same_subtree": ids, "request_groups": [
        {"id": ids[0], "required": ["CUSTOM_PHYSNET_PHYSNET1", "CUSTOM_VNIC_TYPE_NORMAL"],
         "resources": {"NET_BW_EGR_KILOBIT_PER_SEC": 1000}},
        {"id": ids[1], "required": ["CUSTOM_VNIC_TYPE_NORMAL"],
         "resources": {"NET_PACKET_RATE_KILOPACKET_PER_SEC": 100}},
    ]});
    let allocation = json!({"binding:profile": {"allocation": {ids[0].to_string(): NO_SUCH_ID}}});
    assert_eq!(cloud.update("port", &port, allocation).await["resource_request"], wanted);
    assert_has(&cloud.port(&network, json!({})).await, json!({"resource_request": null}));

    let report = target.send("POST", IMPORT, lists_of(&cloud).await).await.expect(200);
    assert_has(&report, json!({"refusals": [], "is_stored": true}));
    assert_eq!(target.show("port", &port).await["resource_request"], wanted);
}

#[tokio::test]
async fn allocated_minimums_cannot_change() {
    let (cloud, _placement) = with_silent_placement().await;
    let [policy, _, packets, network] = gold(&cloud).await;
    let has = |policy: &Value| json!({"qos_policy_id": policy["id"]});
    let (empty, rule) =
        (cloud.create("policy", json!({})).await, path(PACKETS, &packets).replace("<policy>", id(&policy)));
    cloud.update("network", &network, has(&policy)).await;
    let port =
        cloud.port(&network, json!({"binding:profile": {"allocation": {NO_SUCH_ID: NO_SUCH_ID}}})).await;
    cloud
        .unchanged_by(async {
            cloud.put("port", &port, has(&empty)).await.refused(409, ALLOCATED);
            cloud.put("network", &network, has(&Value::Null)).await.refused(409, ALLOCATED);
            cloud.send("PUT", &rule, json!({PACKETS: {"min_kpps": 5}})).await.refused(409, ALLOCATED);
            cloud.send("DELETE", &rule, "").await.refused(409, ALLOCATED);
        })
        .await;
    add(&cloud, &policy, "dscp_marking_rule", json!({"dscp_mark": 26})).await.expect(201);
    cloud.update("port", &port, has(&policy)).await;
    cloud.update("network", &network, has(&Value::Null)).await;
    cloud.send("DELETE", &rule, "").await.refused(409, ALLOCATED);
    cloud.update("port", &port, json!({"binding:profile": {}})).await;
    cloud.send("DELETE", &rule, "").await.expect(204);
}

#[tokio::test]
async fn the_server_logs_in_and_outlasts_an_outage_and_a_missing_hypervisor() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let endpoints = json!([{"interface": "public", "url": format!("{url}/placement")}]);
    let issued = json!({"token": {"catalog": [{"type": "placement", "endpoints": endpoints}]}});
    let (logins, (asks, mut asked)) = (Arc::new(AtomicU32::new(0)), mpsc::unbounded_channel());
    let log_in = async move || {
        let token = logins.fetch_add(1, Ordering::Relaxed).to_string();
        (StatusCode::CREATED, [("x-subject-token", token)], Json(issued))
    };
    let list = async move |uri: Uri, headers: HeaderMap| {
        let token = headers["x-auth-token"].to_str().unwrap();
        drop(asks.send(format!("{token} {}", uri.query().unwrap())));
        let status = match token {
            "0" => StatusCode::SERVICE_UNAVAILABLE,
            "1" => StatusCode::UNAUTHORIZED,
            _ => StatusCode::OK,
        };
        (status, Json(json!({"resource_providers": []})))
    };
    let routes = Router::new()
        .route("/v3/auth/tokens", post(log_in))
        .route("/placement/resource_providers", get(list));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let login = Login::new(|key| match key {
        "auth_url" => Some(url.clone()),
        "username" | "password" | "project_name" => Some("placement".into()),
        _ => None,
    });
    let endpoint = ServiceEndpoint::Catalog { interfaces: vec!["public".into()], region: None };
    let placement = PlacementConfig::new(Some(login.unwrap()), endpoint);
    let cloud = Cloud::configured(|config| config.placement = Some(placement)).await;
    let _agents = (Agent::join(&cloud, &report(1)).await, Agent::join(&cloud, &capable(2, 1, 1)).await);
    eventually(async || asked.len() >= 4).await;
    for token in [0, 1, 2, 2] {
        assert_eq!(asked.recv().await.unwrap(), format!("{token} name=compute2"));
    }
}
