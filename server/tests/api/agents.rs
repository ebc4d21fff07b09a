use std::time::Duration;

use deuteron_protocol::{
    AgentMessage, Attachment, Bridge, BridgeReport, DatapathId, Hello, NodeReport, ServerMessage,
    StatusUpdate, SwitchPort, Version,
};
use deuteron_topology::{Datapath, Id, Node, NodeFacts, Port, PortStatus, TunnelType};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::harness::*;
use crate::networks::provider;

/// Answers pings only while it is in `next`.
pub struct Agent(WebSocketStream<MaybeTlsStream<TcpStream>>);

pub fn report(number: u8) -> NodeReport {
    let facts = NodeFacts {
        local_ip: Some([192, 0, 2, number].into()),
        tunnel_types: [TunnelType::Vxlan].into(),
        vxlan_udp_port: NodeFacts::default_vxlan_port(),
        bridge_mappings: [].into(),
        integration_bridge: "br-int".into(),
        datapath: Datapath::Netdev,
        gateway: false,
        availability_zone: NodeFacts::default_zone(),
        capabilities: Default::default(),
    };
    let datapath_id = DatapathId(number.into());
    let bridges =
        vec![BridgeReport { role: Bridge::Integration, name: "br-int".into(), datapath_id, ports: vec![] }];
    NodeReport {
        host: format!("node{number}"),
        facts,
        bridges,
        log_position: None,
        throttles: Vec::new(),
        full_slots: Default::default(),
    }
}

fn guest(ofport: u32) -> SwitchPort {
    SwitchPort { name: "tap".into(), ofport, attachment: Attachment::Guest(Id::random()) }
}

impl Agent {
    /// As an agent of the first release, which states no version.
    pub async fn open(cloud: &Cloud) -> Self {
        Self::open_as(cloud, None).await
    }

    async fn open_as(cloud: &Cloud, hello: Option<Hello>) -> Self {
        let url = format!("{}/deuteron/v1/agent", cloud.url.replace("http", "ws"));
        let mut request = url.into_client_request().unwrap();
        for (name, value) in hello.iter().flat_map(Hello::headers) {
            request.headers_mut().insert(name, value.parse().unwrap());
        }
        let (socket, response) = connect_async(request).await.unwrap();
        let stated = Hello::from_headers(|name| response.headers().get(name).map(|it| it.as_bytes()));
        assert_eq!(stated, Ok(Hello::of_server()));
        Self(socket)
    }

    pub async fn join(cloud: &Cloud, report: &NodeReport) -> Self {
        let mut agent = Self::open(cloud).await;
        agent.tell(report).await;
        let plan = loop {
            match agent.next().await {
                Some(ServerMessage::Names(_) | ServerMessage::Services(_)) => {}
                Some(ServerMessage::Plan(plan)) => break plan,
                other => panic!("no plan came, but {other:?}"),
            }
        };
        assert_eq!(plan.controllers, ["127.0.0.1:6653".parse().unwrap()]);
        agent
    }

    pub async fn tell(&mut self, report: &NodeReport) {
        self.send(&AgentMessage::Report(report.clone())).await;
    }

    pub async fn send(&mut self, message: &AgentMessage) {
        self.0.send(Message::text(serde_json::to_string(message).unwrap())).await.unwrap();
    }

    /// Passes over marks. Nothing once the connection is closed.
    pub async fn next(&mut self) -> Option<ServerMessage> {
        loop {
            match self.next_of_all().await {
                Some(ServerMessage::LogPosition(_)) => {}
                other => return other,
            }
        }
    }

    pub async fn next_of_all(&mut self) -> Option<ServerMessage> {
        loop {
            let message = tokio::time::timeout(Duration::from_secs(30), self.0.next()).await.unwrap();
            if let Message::Text(text) = message?.ok()? {
                return Some(serde_json::from_str(&text).unwrap());
            }
        }
    }

    async fn refused_for(mut self, cause: &str) {
        let answer = self.next().await;
        assert!(
            matches!(&answer, Some(ServerMessage::Refused { reason }) if reason.contains(cause)),
            "{answer:?}"
        );
        assert_eq!(self.next().await, None);
    }
}

pub async fn refused(cloud: &Cloud, report: &NodeReport, cause: &str) {
    let mut agent = Agent::open(cloud).await;
    agent.tell(report).await;
    cloud.unchanged_by(agent.refused_for(cause)).await;
}

fn reports(cloud: &Cloud) -> Vec<NodeReport> {
    cloud.feed.reports.borrow().all().cloned().collect()
}

async fn first_agent(cloud: &Cloud) -> Value {
    cloud.list("agent", "host=node1&agent_type=Open vSwitch agent").await.remove(0)
}

fn host(name: &str) -> Value {
    json!({"binding:host_id": name})
}

fn active(port: &Value, host: &str) -> StatusUpdate {
    StatusUpdate::PortStatus {
        port: id(port).parse().unwrap(),
        node: Node::id_of(host),
        status: PortStatus::Active,
        ofport: Some(1),
    }
}

async fn becomes(cloud: &Cloud, port: &Value, name: &str, value: &str) {
    eventually(async || cloud.show("port", port).await[name] == value).await;
}

#[tokio::test]
async fn reports_reach_the_feed_and_outlive_the_connection() {
    let cloud = Cloud::start().await;
    let mut report = report(1);
    let mut agent = Agent::join(&cloud, &report).await;
    let shown = first_agent(&cloud).await;
    assert_has(&shown, json!({"agent_type": "Open vSwitch agent", "alive": true, "admin_state_up": true}));
    assert_eq!(shown["configurations"]["tunneling_ip"], "192.0.2.1");
    assert!(cloud.member_of("default").list("agent", "").await.is_empty());

    report.bridges[0].ports.push(guest(7));
    let plug_and_leave = async {
        agent.tell(&report).await;
        eventually(async || reports(&cloud) == [report.clone()]).await;
        drop(agent);
        eventually(async || first_agent(&cloud).await["alive"] == false).await;
    };
    cloud.unchanged_by(plug_and_leave).await;
    assert_eq!(reports(&cloud), [report.clone()]);

    let cloud = cloud.restart().await;
    assert_eq!((first_agent(&cloud).await["id"].clone(), reports(&cloud)), (shown["id"].clone(), vec![]));
    cloud.unchanged_by(async { drop(Agent::join(&cloud, &report).await) }).await;
}

/// Field case F7.
#[tokio::test]
async fn a_second_claimant_is_refused_with_the_reason() {
    let cloud = Cloud::start().await;
    let mut first = Agent::join(&cloud, &report(1)).await;
    let running = tokio::spawn(async move { first.next().await });
    refused(&cloud, &NodeReport { host: "node1".into(), ..report(2) }, "host name node1").await;
    refused(&cloud, &report(1), "host name node1").await;
    refused(&cloud, &NodeReport { facts: report(1).facts, ..report(2) }, "tunnel address 192.0.2.1").await;
    refused(&cloud, &NodeReport { bridges: report(1).bridges, ..report(2) }, "datapath id 0000000000000001")
        .await;
    assert_eq!(reports(&cloud), [report(1)]);
    assert_eq!(cloud.list("agent", "alive=true&agent_type=Open vSwitch agent").await.len(), 1);

    running.abort();
    assert!(running.await.unwrap_err().is_cancelled());
    Agent::join(&cloud, &report(1)).await;
}

#[tokio::test]
async fn a_connection_that_no_longer_answers_gives_way() {
    let cloud = Cloud::start().await;
    let mut frozen = Agent::join(&cloud, &report(1)).await;
    let _rebooted = Agent::join(&cloud, &report(1)).await;
    assert_eq!(frozen.next().await, None);
    assert_eq!(first_agent(&cloud).await["alive"], true);
}

#[tokio::test]
async fn each_agents_version_is_shown_and_one_with_no_common_version_is_told_what_to_upgrade() {
    let cloud = Cloud::start().await;
    let stating =
        |lowest, highest| Hello { versions: Version(lowest)..=Version(highest), release: Some("9.1".into()) };
    let _released = Agent::join(&cloud, &report(1)).await;
    let mut later = Agent::open_as(&cloud, Some(stating(2, 9))).await;
    later.0.send(Message::text(r#"{"later": [1]}"#)).await.unwrap();
    later.tell(&report(2)).await;
    later.0.send(Message::text(r#""later""#)).await.unwrap();
    crate::plans::news(&mut later).await;
    for (host, expected) in [
        ("node1", json!({"version": null, "protocol_version": 1})),
        ("node2", json!({"version": "9.1", "protocol_version": 2})),
    ] {
        let shown = cloud.list("agent", &format!("host={host}&agent_type=Open vSwitch agent")).await;
        assert_has(&shown[0]["configurations"], expected);
    }
    Agent::open_as(&cloud, Some(stating(8, 9))).await.refused_for("upgrade the server").await;
    Agent::open_as(&cloud, Some(stating(0, 0))).await.refused_for("upgrade the agent").await;
}

#[tokio::test]
async fn a_silent_agent_is_dropped() {
    let cloud = Cloud::configured(|config| config.agent_down_time = Duration::from_millis(50)).await;
    assert_eq!(Agent::join(&cloud, &report(1)).await.next().await, None);
    assert_eq!((first_agent(&cloud).await["alive"].clone(), reports(&cloud).len()), (json!(false), 1));
}

#[tokio::test]
async fn bad_messages_end_only_their_own_connection() {
    let cloud = Cloud::start().await;
    let mut honest = Agent::join(&cloud, &report(1)).await;
    refused(&cloud, &NodeReport { host: "a\nb".into(), ..report(2) }, "on one line").await;
    let mut flooding = report(2);
    flooding.bridges[0].ports.push(guest(0xffff_fffb));
    refused(&cloud, &flooding, "OpenFlow port number").await;

    let mut garbled = Agent::open(&cloud).await;
    garbled.0.send(Message::text("{\"report\": 5}")).await.unwrap();
    garbled.refused_for("protocol").await;
    let mut huge = Agent::open(&cloud).await;
    drop(huge.0.send(Message::text(" ".repeat(5 << 20))).await);
    assert_eq!(huge.next().await, None);

    assert_eq!(cloud.list("agent", "alive=true&agent_type=Open vSwitch agent").await.len(), 1);
    honest.tell(&report(2)).await;
    honest.refused_for("speaks only for node1").await;
    assert_eq!(reports(&cloud), [report(1)]);
}

#[tokio::test]
async fn a_failed_binding_is_tried_again_when_the_node_can_take_it() {
    let cloud = Cloud::start().await;
    let flat = cloud.create("network", provider("flat", Some("physnet1"), None)).await;
    let network = cloud.network().await;
    let (tunnelled, wired) =
        (cloud.port(&network, host("node1")).await, cloud.port(&flat, host("node1")).await);
    assert_has(&tunnelled, json!({"binding:vif_type": "binding_failed", "binding:vif_details": {}}));

    let mut report = report(1);
    let mut agent = Agent::join(&cloud, &report).await;
    let details = &cloud.show("port", &tunnelled).await["binding:vif_details"];
    assert_has(
        details,
        json!({"datapath_type": "netdev", "bridge_name": "br-int", "ovs_hybrid_plug": false}),
    );
    assert_eq!(cloud.show("port", &wired).await, wired);
    report.facts.bridge_mappings.insert("physnet1".into(), "br-ex".into());
    agent.tell(&report).await;
    becomes(&cloud, &wired, "binding:vif_type", "ovs").await;

    let direct =
        cloud.port(&network, json!({"binding:host_id": "node1", "binding:vnic_type": "direct"})).await;
    assert_eq!(direct["binding:vif_type"], "binding_failed");
    cloud.put("port", &wired, json!({"mac_address": null})).await.refused(409, "PortBound");

    let node = first_agent(&cloud).await;
    cloud.update("agent", &node, json!({"admin_state_up": false, "description": "draining"})).await;
    let late = cloud.port(&network, host("node1")).await;
    assert_eq!(late["binding:vif_type"], "binding_failed");
    assert_eq!(cloud.update("port", &wired, host("node1")).await["binding:vif_type"], "ovs");
    cloud.update("agent", &node, json!({"admin_state_up": true})).await;
    assert_eq!(cloud.show("port", &late).await["binding:vif_type"], "ovs");
    assert_eq!(cloud.feed.model.borrow().claimed(Node::slots(report.node())).count(), 3);
}

#[tokio::test]
async fn findings_set_the_status_only_of_ports_bound_where_they_say() {
    let cloud = Cloud::start().await;
    let _agents = (Agent::join(&cloud, &report(1)).await, Agent::join(&cloud, &report(2)).await);
    let network = cloud.network().await;
    let (port, other) =
        (cloud.port(&network, host("node1")).await, cloud.port(&network, host("node2")).await);
    assert_has(&port, json!({"binding:vif_type": "ovs", "status": "DOWN"}));
    let deleted = json!({"id": Id::<Port>::random()});
    cloud.updates.send_replace(vec![
        active(&deleted, "node1"),
        active(&other, "node1"),
        active(&port, "node1"),
    ]);
    becomes(&cloud, &port, "status", "ACTIVE").await;
    assert_eq!(cloud.show("port", &other).await["status"], "DOWN");
    assert_eq!(cloud.update("port", &port, json!({"name": "renamed"})).await["status"], "ACTIVE");

    assert_eq!(cloud.update("port", &port, host("node2")).await["status"], "DOWN");
    // The finding is still on offer, and now holds.
    cloud.update("port", &other, host("node1")).await;
    becomes(&cloud, &other, "status", "ACTIVE").await;
    let unbound = cloud.update("port", &other, json!({"binding:host_id": null})).await;
    assert_has(&unbound, json!({"binding:vif_type": "unbound", "binding:host_id": "", "status": "DOWN"}));
}

#[tokio::test]
async fn deleting_an_agent_frees_its_node_until_it_returns() {
    let cloud = Cloud::start().await;
    let mut agent = Agent::join(&cloud, &report(1)).await;
    let port = cloud.port(&cloud.network().await, host("node1")).await;
    cloud.delete("agent", &first_agent(&cloud).await).await.expect(204);
    while agent.next().await.is_some() {}
    eventually(async || reports(&cloud).is_empty()).await;
    assert_eq!(cloud.show("port", &port).await["binding:vif_type"], "binding_failed");

    Agent::join(&cloud, &NodeReport { host: "node2".into(), ..report(1) }).await;
    Agent::join(&cloud, &NodeReport { host: "node1".into(), ..report(3) }).await;
    assert_eq!(cloud.show("port", &port).await["binding:vif_type"], "ovs");
}
