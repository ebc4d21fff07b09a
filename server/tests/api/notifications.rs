//! What notifications say. They are read from the outbox, as the broker here never answers.

use deuteron_server::outbox::{BusConfig, NotificationConfig};
use serde_json::{Value, json};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use tokio::net::TcpListener;

use crate::agents::{Agent, report};
use crate::harness::*;

pub struct Notifying {
    pub cloud: Cloud,
    seen: usize,
    _silent_broker: TcpListener,
}

impl Notifying {
    pub async fn start() -> Self {
        let broker = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let bus = BusConfig::new(format!("rabbit://{}", broker.local_addr().unwrap()).parse().unwrap());
        let settings = NotificationConfig { host: "control1".into(), to_log: false, bus: Some(bus) };
        let cloud = Cloud::configured(|config| config.outbox.notifications = Some(settings)).await;
        Self { cloud, seen: 0, _silent_broker: broker }
    }

    pub async fn news(&mut self) -> Vec<Value> {
        let mut database =
            SqliteConnectOptions::new().filename(self.cloud.database()).connect().await.unwrap();
        let select = sqlx::query_scalar("SELECT body FROM outbox WHERE destination = 'bus' ORDER BY place");
        let all: Vec<String> = select.fetch_all(&mut database).await.unwrap();
        let news = &all[std::mem::replace(&mut self.seen, all.len())..];
        news.iter().map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    /// The payloads of the only two new notifications, which must be the start and the end of `event`.
    pub async fn pair(&mut self, event: &str) -> [Value; 2] {
        let news = self.news().await;
        let types: Vec<_> = news.iter().map(|message| message["event_type"].as_str().unwrap()).collect();
        assert_eq!(types, [format!("{event}.start"), format!("{event}.end")]);
        [0, 1].map(|index| news[index]["payload"].clone())
    }
}

#[tokio::test]
async fn a_records_life_is_told_as_neutron_tells_it() {
    let mut it = Notifying::start().await;
    let member = it.cloud.member_of("p");
    let network = member.create("network", json!({"name": "a"})).await;
    let [start, end] = it.pair("network.create").await;
    assert_eq!(start, json!({"network": {"name": "a"}}));
    assert_eq!(end, json!({"network": it.cloud.show("network", &network).await}));
    assert_eq!(end["network"]["provider:network_type"], "vxlan");

    member.put("network", &network, json!({"shared": true})).await.expect(403);
    member.update("network", &network, json!({"name": "b"})).await;
    let [start, end] = it.pair("network.update").await;
    assert_eq!(start, json!({"id": id(&network), "network": {"name": "b"}}));
    assert_eq!(end, json!({"network": it.cloud.show("network", &network).await}));

    member.send("PUT", &format!("networks/{}/tags/red", id(&network)), "").await.expect(201);
    let tagged = json!({"obj_resource": "networks", "obj_resource_id": id(&network), "tags": ["red"]});
    assert_eq!(it.pair("tag.create").await, [tagged.clone(), tagged]);

    let last = it.cloud.show("network", &network).await;
    member.delete("network", &network).await.expect(204);
    let [start, end] = it.pair("network.delete").await;
    assert_eq!(start, json!({"network_id": id(&network)}));
    assert_eq!(end, json!({"network_id": id(&network), "network": last}));
}

#[tokio::test]
async fn a_notification_names_its_publisher_and_its_caller() {
    let mut it = Notifying::start().await;
    let answer =
        it.cloud.member_of("p").with_header("x-auth-token", "hidden").post("router", json!({})).await;
    let news = it.news().await;
    let wanted = json!({
        "publisher_id": "network.control1",
        "priority": "INFO",
        "_context_project_id": "p",
        "_context_is_admin": false,
        "_context_request_id": answer.headers["x-openstack-request-id"].to_str().unwrap(),
    });
    assert_has(&news[1], wanted);
    assert_ne!(news[0]["message_id"], news[1]["message_id"]);
    assert!(!news[1].to_string().contains("hidden"));

    let subnet = it.cloud.subnet(&it.cloud.network().await, "10.0.0.0/24").await;
    it.news().await;
    for (action, event) in [("add", "router.interface.create"), ("remove", "router.interface.delete")] {
        let path = format!("routers/{}/{action}_router_interface", id(&answer.body["router"]));
        let interface = it.cloud.send("PUT", &path, json!({"subnet_id": id(&subnet)})).await.expect(200);
        let [message] = &it.news().await[..] else { panic!("{event} did not come alone") };
        assert_eq!(message["event_type"], event);
        assert_has(&message["payload"]["router_interface"], interface);
    }
}

#[tokio::test]
async fn a_large_bulk_request_is_told_in_parts() {
    let mut it = Notifying::start().await;
    let port = on(&it.cloud.network().await, json!({}));
    it.news().await;
    let made = it.cloud.send("POST", "ports", json!({"ports": vec![port; 500]})).await.expect(201);
    let mut ends = it.news().await;
    ends.retain(|message| message["event_type"] == "port.create.end");
    assert!(ends.len() > 1);
    let told = ends.iter().flat_map(|end| end["payload"]["ports"].as_array().unwrap());
    assert!(told.map(id).eq(made["ports"].as_array().unwrap().iter().map(id)));
}

#[tokio::test]
async fn quotas_bindings_and_schedules_are_told_too() {
    let mut it = Notifying::start().await;
    let mut node = report(1);
    node.facts.gateway = true;
    let _agent = Agent::join(&it.cloud, &node).await;
    let (network, router) = (it.cloud.network().await, it.cloud.create("router", json!({})).await);
    let port = it.cloud.port(&network, json!({"device_owner": "compute:nova"})).await;
    it.news().await;

    let quota = it.cloud.send("PUT", "quotas/p", json!({"quota": {"port": 7}})).await.expect(200);
    assert_eq!(it.pair("quota.update").await, [json!({"id": "p", "quota": {"port": 7}}), quota]);
    it.cloud.get("quotas/p").await.expect(200);
    it.cloud.send("DELETE", "quotas/q", "").await.expect(404);
    it.cloud.send("DELETE", "quotas/p", "").await.expect(204);
    assert_eq!(it.pair("quota.delete").await[1], json!({"quota_id": "p"}));

    let (bindings, sent) = (format!("ports/{}/bindings", id(&port)), json!({"binding": {"host": "node1"}}));
    let binding = it.cloud.send("POST", &bindings, &sent).await.expect(201);
    assert_eq!(it.pair("binding.create").await, [sent, binding]);

    for (agent_type, hosted, event, key, record) in [
        ("L3 agent", "l3-routers", "l3_agent.router", "router_id", &router),
        ("DHCP agent", "dhcp-networks", "dhcp_agent.network", "network_id", &network),
    ] {
        let agent = it.cloud.list("agent", &format!("agent_type={agent_type}")).await.remove(0);
        let hosted = format!("{}/{hosted}", path("agent", &agent));
        it.cloud.send("POST", &hosted, json!({key: id(record)})).await.expect(201);
        it.cloud.send("DELETE", &format!("{hosted}/{}", id(record)), "").await.expect(204);
        let payload = json!({"agent": {"id": id(&agent), key: id(record)}});
        let told = Vec::from_iter(it.news().await.iter().map(|it| json!([it["event_type"], it["payload"]])));
        assert_eq!(told, ["add", "remove"].map(|verb| json!([format!("{event}.{verb}"), payload])));
    }
}
