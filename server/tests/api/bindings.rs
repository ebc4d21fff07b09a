//! A port's bindings on several hosts.

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{MigrationProgress, Node, Port, PortStatus};
use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;

/// A guest's port on node1, of three.
struct Move {
    cloud: Cloud,
    port: Value,
    agents: Vec<Agent>,
}

impl Move {
    async fn new() -> Self {
        let (cloud, mut agents) = (Cloud::start().await, Vec::new());
        for number in 1..=3 {
            agents.push(Agent::join(&cloud, &report(number)).await);
        }
        let bound = json!({"binding:host_id": "node1", "device_owner": "compute:nova"});
        let port = cloud.port(&cloud.network().await, bound).await;
        Self { cloud, port, agents }
    }

    async fn call(&self, method: &str, tail: &str, binding: Value) -> Answer {
        let path = format!("ports/{}/bindings{tail}", id(&self.port));
        self.cloud.send(method, &path, json!({"binding": binding})).await
    }

    async fn prepare(&self, host: &str) -> Value {
        self.call("POST", "", json!({"host": host})).await.expect(201)["binding"].take()
    }

    async fn activate(&self, host: &str) -> Answer {
        self.call("PUT", &format!("/{host}/activate"), Value::Null).await
    }

    async fn listed(&self, query: &str) -> Vec<String> {
        let body = self.call("GET", query, Value::Null).await.expect(200);
        let line = |it: &Value| ["host", "status", "vif_type"].map(|key| it[key].as_str().unwrap()).join(" ");
        body["bindings"].as_array().unwrap().iter().map(line).collect()
    }

    fn stored(&self) -> Port {
        self.cloud.feed.model.borrow().get(id(&self.port).parse().unwrap()).cloned().unwrap()
    }

    fn slots(&self, host: &str) -> usize {
        self.cloud.feed.model.borrow().claimed(Node::slots(Node::id_of(host))).count()
    }

    async fn find(&self, update: StatusUpdate, is_stored: impl Fn(Port) -> bool) {
        self.cloud.updates.send_replace(vec![update]);
        eventually(async || is_stored(self.stored())).await;
        self.cloud.updates.send_replace(Vec::new());
    }

    async fn come_up(&self) {
        let (port, node) = (self.stored().id, self.stored().node().unwrap());
        let status = PortStatus::Active;
        self.find(StatusUpdate::PortStatus { port, node, status, ofport: Some(1) }, |port| {
            port.status == status
        })
        .await;
    }

    async fn advance(&self, host: &str, progress: MigrationProgress) {
        let port = self.stored();
        let node_binding = port.node_bindings().find(|place| place.node == Node::id_of(host)).unwrap();
        let update = StatusUpdate::Migration { port: port.id, node_binding, progress };
        self.find(update, |port| !port.lacks(node_binding, progress)).await;
    }
}

#[tokio::test]
async fn novas_calls_move_a_port() {
    let it = Move::new().await;
    it.come_up().await;
    let asked = json!({"host": "node2", "vnic_type": "normal", "profile": {"a": 1}});
    let made = it.call("POST", "", asked.clone()).await.expect(201)["binding"].take();
    assert_has(&made, asked);
    let details = json!({
        "bridge_name": "br-int",
        "datapath_type": "netdev",
        "connectivity": "l2",
        "ovs_hybrid_plug": false,
        "port_filter": true,
    });
    assert_has(&made, json!({"status": "INACTIVE", "vif_type": "ovs", "vif_details": details}));
    assert_eq!(it.call("GET", "/node2", Value::Null).await.expect(200)["binding"], made);
    assert_eq!(it.listed("").await, ["node1 ACTIVE ovs", "node2 INACTIVE ovs"]);
    assert_eq!(it.listed("?status=INACTIVE").await, ["node2 INACTIVE ovs"]);
    assert_has(
        &it.cloud.show("port", &it.port).await,
        json!({"binding:host_id": "node1", "status": "ACTIVE"}),
    );
    assert!(it.cloud.list("port", "binding:host_id=node2").await.is_empty());

    let prepared = it.stored().awaited_at().next();
    it.advance("node2", MigrationProgress::Programmed(true)).await;
    let changed = it.call("PUT", "/node2", json!({"profile": {"a": 2}})).await.expect(200);
    assert_eq!(changed["binding"]["profile"], json!({"a": 2}));
    assert!(it.stored().inactive_bindings[0].is_programmed);

    assert_has(&it.activate("node2").await.expect(200), json!({"host": "node2", "status": "ACTIVE"}));
    let moved = json!({"binding:host_id": "node2", "binding:profile": {"a": 2}, "status": "DOWN"});
    assert_has(&it.cloud.show("port", &it.port).await, moved);
    assert_eq!((it.stored().node_binding(), it.stored().has_moved), (prepared, true));
    assert_eq!(it.listed("").await, ["node2 ACTIVE ovs", "node1 INACTIVE unbound"]);
    assert_eq!((it.slots("node1"), it.slots("node2")), (0, 1));

    // A resize that is reverted goes back.
    it.activate("node1").await.expect(200);
    it.call("DELETE", "/node2", Value::Null).await.expect(204);
    assert_eq!(it.listed("").await, ["node1 ACTIVE ovs"]);
    it.advance("node1", MigrationProgress::Settled).await;
    assert!(!it.stored().has_moved);
    it.call("DELETE", "/node1", Value::Null).await.expect(204);
    assert_eq!(it.cloud.show("port", &it.port).await["binding:vif_type"], "unbound");
}

#[tokio::test]
async fn a_guest_that_was_heard_takes_its_port_along_until_the_binding_goes() {
    let it = Move::new().await;
    it.come_up().await;
    for is_rolled_back in [true, false] {
        it.prepare("node2").await;
        it.advance("node2", MigrationProgress::Arrived).await;
        assert_eq!(it.stored().node(), Some(Node::id_of("node2")));
        assert_eq!(it.cloud.show("port", &it.port).await["binding:host_id"], "node1");
        if is_rolled_back {
            it.call("DELETE", "/node2", Value::Null).await.expect(204);
            assert_eq!((it.stored().node(), it.slots("node2")), (Some(Node::id_of("node1")), 0));
        }
    }
    let working = it.stored().node_binding();
    it.activate("node2").await.expect(200);
    assert_eq!((it.stored().node_binding(), it.stored().status), (working, PortStatus::Active));
}

#[tokio::test]
async fn a_new_host_id_takes_over_a_binding_and_an_empty_one_drops_them_all() {
    let it = Move::new().await;
    it.prepare("node2").await;
    it.prepare("node3").await;
    it.advance("node3", MigrationProgress::Arrived).await;
    it.cloud.update("port", &it.port, json!({"binding:host_id": "node2"})).await;
    assert_eq!(it.listed("").await, ["node2 ACTIVE ovs", "node3 INACTIVE ovs"]);
    assert_eq!(it.stored().node(), Some(Node::id_of("node2")));
    it.cloud.update("port", &it.port, json!({"binding:host_id": null})).await;
    assert_eq!(it.listed("").await, [" ACTIVE unbound"]);
    assert_eq!(["node1", "node2", "node3"].map(|host| it.slots(host)), [0; 3]);
}

#[tokio::test]
async fn a_destination_that_is_removed_cannot_be_activated() {
    let mut it = Move::new().await;
    it.prepare("node3").await;
    it.agents.pop();
    let agent = it.cloud.list("agent", "host=node3&agent_type=Open vSwitch agent").await.remove(0);
    it.cloud.delete("agent", &agent).await.expect(204);
    assert_eq!(it.listed("").await, ["node1 ACTIVE ovs", "node3 INACTIVE unbound"]);
    it.cloud.unchanged_by(async { it.activate("node3").await.refused(500, "PortBindingError") }).await;
}

#[tokio::test]
async fn of_two_activations_at_once_one_wins() {
    let it = Move::new().await;
    it.prepare("node2").await;
    for host in ["node2", "node1"].repeat(5) {
        let mut answers = <[_; 2]>::from(tokio::join!(it.activate(host), it.activate(host)));
        answers.sort_by_key(|answer| answer.status);
        let [won, lost] = answers;
        won.expect(200);
        lost.refused(409, "PortBindingAlreadyActive");
    }
}

#[tokio::test]
async fn refusals_change_nothing() {
    let it = Move::new().await;
    it.prepare("node2").await;
    let cases = [
        ("POST", "", json!({"host": "node1"}), 409, "PortBindingAlreadyExists"),
        ("POST", "", json!({"host": "node2"}), 409, "PortBindingAlreadyExists"),
        ("POST", "", json!({"host": "nowhere"}), 500, "PortBindingError"),
        ("POST", "", json!({"host": "node3", "vnic_type": "direct"}), 500, "PortBindingError"),
        ("POST", "", json!({"host": ""}), 400, "HTTPBadRequest"),
        ("POST", "", json!({"host": "node3", "status": "ACTIVE"}), 400, "HTTPBadRequest"),
        ("POST", "", json!({"host": "node3", "profile": 1}), 400, "HTTPBadRequest"),
        ("PUT", "/node1", json!({"vnic_type": "direct"}), 500, "PortBindingError"),
        ("PUT", "/node2", json!({"vnic_type": "direct"}), 500, "PortBindingError"),
        ("PUT", "/node2", json!({"host": "node3"}), 400, "InvalidInput"),
        ("GET", "/node3", Value::Null, 404, "PortBindingNotFound"),
        ("PUT", "/node3", json!({}), 404, "PortBindingNotFound"),
        ("PUT", "/node3/activate", Value::Null, 404, "PortBindingNotFound"),
        ("DELETE", "/node3", Value::Null, 404, "PortBindingNotFound"),
    ];
    for (method, tail, binding, status, kind) in cases {
        it.cloud.unchanged_by(async { it.call(method, tail, binding).await.refused(status, kind) }).await;
    }
    it.cloud.get(&format!("ports/{NO_SUCH_ID}/bindings")).await.refused(404, "PortNotFound");
    it.cloud.update("port", &it.port, json!({"device_owner": "other"})).await;
    it.call("POST", "", json!({"host": "node3"})).await.refused(400, "BadRequest");
    it.call("GET", "", Value::Null).await.refused(400, "BadRequest");
}

#[tokio::test]
async fn a_port_has_at_most_16_inactive_bindings() {
    let mut it = Move::new().await;
    for number in 4..=18 {
        it.agents.push(Agent::join(&it.cloud, &report(number)).await);
    }
    for number in 2..=17 {
        it.prepare(&format!("node{number}")).await;
    }
    it.call("POST", "", json!({"host": "node18"})).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn a_subport_has_moved_when_its_parent_has() {
    let it = Move::new().await;
    let child = it.cloud.port(&it.cloud.network().await, json!({})).await;
    let subport = json!({"port_id": id(&child), "segmentation_type": "vlan", "segmentation_id": 7});
    it.cloud.create("trunk", json!({"port_id": id(&it.port), "sub_ports": [subport]})).await;
    let place = || {
        let model = it.cloud.feed.model.borrow();
        model.get::<Port>(id(&child).parse().unwrap()).map(|port| (port.node(), port.has_moved)).unwrap()
    };
    assert_eq!(place(), (Some(Node::id_of("node1")), false));
    it.prepare("node2").await;
    it.advance("node2", MigrationProgress::Arrived).await;
    assert_eq!(place(), (Some(Node::id_of("node2")), true));
}
