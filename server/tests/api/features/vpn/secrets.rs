//! Where a pre-shared key goes, and where it does not.

use std::io;
use std::sync::Mutex;

use deuteron_diagnostics::FEATURES;
use deuteron_diagnostics::export::{Filter, Format, Graph, View};
use deuteron_server::outbox::NotificationConfig;
use deuteron_topology::Visibility;
use deuteron_topology::{Kind, Model, RecordRef};
use serde_json::{Value, json};
use tracing_subscriber::EnvFilter;

use super::KEY;
use crate::agents::{Agent, report};
use crate::features::load_balancer::octavia::{gateway, place};
use crate::harness::*;
use crate::notifications::Notifying;
use crate::plans::news;
use crate::site::Site;

const KIND: &str = "ipsec_site_connection";

/// Sends a key in every way that there is, rightly and wrongly. Gives the refusals.
async fn use_keys(site: &Site) -> Vec<Value> {
    let refusals = vec![
        site.put(KIND, json!({"psk": KEY.repeat(20)})).await.expect(400),
        site.put(KIND, json!({"psk": [KEY]})).await.expect(400),
        site.post(KIND, json!({})).await.expect(400),
    ];
    site.put(KIND, json!({"psk": format!("{KEY}, renewed")})).await.expect(200);
    site.send("DELETE", &site.path(KIND), Value::Null).await.expect(204);
    let bulk = json!({"ipsec_site_connections": [site.sent(KIND)]});
    site.send("POST", &collection(KIND), bulk).await.expect(201);
    refusals
}

#[tokio::test]
async fn a_key_is_in_no_notification_and_no_refusal() {
    let mut it = Notifying::start().await;
    let site = Site::build(&it.cloud).await;
    assert_eq!(site.show(KIND).await["psk"], KEY);
    let refusals = use_keys(&site).await;
    let told = it.news().await;
    assert_eq!(told.iter().filter(|it| it["event_type"].as_str().unwrap().starts_with(KIND)).count(), 8);
    for message in told.iter().chain(&refusals) {
        assert!(!message.to_string().contains(KEY), "{message}");
    }
}

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Every test of this program logs here, so it keeps only what is about connections or holds the key.
struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        if line.contains(KIND) || line.contains(KEY) {
            LINES.lock().unwrap().push(line.into());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_key_is_not_in_the_log() {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new("info,deuteron=trace"))
        .with_writer(|| Log)
        .init();
    let settings = NotificationConfig { host: "control1".into(), to_log: true, bus: None };
    let cloud = Cloud::configured(|config| config.outbox.notifications = Some(settings)).await;
    let (mut agent, site) = (Agent::join(&cloud, &gateway(1)).await, Site::build(&cloud).await);
    place(&cloud, &site.records["router"], "node1").await;
    use_keys(&site).await;
    news(&mut agent).await;
    drop(agent);
    cloud.stop().await;
    let lines = LINES.lock().unwrap().join("");
    assert!(lines.contains(id(&site.records[KIND])));
    assert!(!lines.contains(KEY), "{lines}");
}

struct Operator;

impl Visibility for Operator {
    fn is_operator(&self) -> bool {
        true
    }

    fn records(&self, model: &Model, kind: Kind) -> Vec<RecordRef> {
        model.refs(kind).collect()
    }

    fn shows(&self, _: &Model, _: RecordRef, _: &str) -> bool {
        true
    }
}

#[tokio::test]
async fn an_export_has_the_connection_without_its_key() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let (model, reports) = (cloud.feed.model.borrow().clone(), cloud.feed.reports.borrow().clone());
    let graph = Graph::of(FEATURES, &model, &reports, &Operator, View::All, &Filter::default()).unwrap();
    for format in [Format::Json, Format::Dot, Format::Graphml, Format::Mermaid, Format::Svg] {
        let text = graph.render(format);
        assert!(text.contains("192.0.2.200") && !text.contains(KEY), "{text}");
    }
    let record = model
        .get::<deuteron_topology::features::vpn::SiteConnection>(id(&site.records[KIND]).parse().unwrap());
    assert!(!format!("{:?}", record.unwrap()).contains(KEY));
}

#[tokio::test]
async fn a_key_goes_only_to_the_node_that_runs_the_tunnel() {
    let cloud = Cloud::start().await;
    let mut agents = Vec::new();
    for report in [gateway(1), gateway(2), report(3)] {
        agents.push(Agent::join(&cloud, &report).await);
    }
    let site = Site::build(&cloud).await;
    cloud.update("port", &site.records["web"], json!({"binding:host_id": "node3"})).await;
    let mut told_the_key = async || {
        let mut told = Vec::new();
        for agent in &mut agents {
            told.push(serde_json::to_string(&news(agent).await).unwrap().contains(KEY));
        }
        told
    };
    assert_eq!(told_the_key().await, [false; 3]);
    place(&cloud, &site.records["router"], "node1").await;
    assert_eq!(told_the_key().await, [true, false, false]);
    place(&cloud, &site.records["router"], "node2").await;
    assert_eq!(told_the_key().await, [false, true, false]);
    site.put(KIND, json!({"admin_state_up": false})).await.expect(200);
    assert_eq!(told_the_key().await, [false; 3]);
}
