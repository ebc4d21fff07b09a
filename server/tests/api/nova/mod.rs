//! Nova's external events.

pub mod mock;

use axum::http::StatusCode;
use deuteron_protocol::StatusUpdate;
use deuteron_server::outbox::NovaConfig;
use deuteron_server::{Config, Server, ServiceEndpoint};
use deuteron_topology::{Id, MigrationProgress, Node, Port, PortStatus};
use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;
use mock::{Nova, event};

async fn telling(nova: NovaConfig) -> Cloud {
    Cloud::configured(|config| config.outbox.nova = Some(nova)).await
}

pub fn of_a_server() -> Value {
    json!({"device_owner": "compute:nova", "device_id": Id::<Port>::random()})
}

async fn bound_port(cloud: &Cloud, network: &Value) -> Value {
    let mut attributes = of_a_server();
    attributes["binding:host_id"] = "node1".into();
    cloud.port(network, attributes).await
}

/// Plays the controller.
async fn set_status(cloud: &Cloud, port: &Value, status: PortStatus) {
    let port: Id<Port> = id(port).parse().unwrap();
    let (node, ofport) = (Node::id_of("node1"), (status != PortStatus::Down).then_some(1));
    cloud.updates.send_replace(vec![StatusUpdate::PortStatus { port, node, status, ofport }]);
    eventually(async || cloud.feed.model.borrow().get(port).unwrap().status == status).await;
    cloud.updates.send_replace(Vec::new());
}

async fn rename(cloud: &Cloud, port: &Value, name: &str) {
    cloud.update("port", port, json!({"name": name})).await;
}

#[tokio::test]
async fn nova_hears_of_its_servers_ports_and_of_no_others() {
    let nova = Nova::start();
    let cloud = telling(nova.named()).await;
    let (_agent, network) = (Agent::join(&cloud, &report(1)).await, cloud.network().await);
    for (owner, device) in [("compute:nova", "no-uuid"), ("Octavia", NO_SUCH_ID)] {
        let other = json!({"device_owner": owner, "device_id": device, "binding:host_id": "node1"});
        let other = cloud.port(&network, other).await;
        set_status(&cloud, &other, PortStatus::Active).await;
        rename(&cloud, &other, "a").await;
        cloud.delete("port", &other).await.expect(204);
    }

    let port = bound_port(&cloud, &network).await;
    for status in [PortStatus::Active, PortStatus::Down, PortStatus::Error] {
        set_status(&cloud, &port, status).await;
    }
    rename(&cloud, &port, "a").await;
    rename(&cloud, &port, "a").await;
    cloud.put("port", &port, json!({"name": "b", "security_groups": [NO_SUCH_ID]})).await.expect(404);
    cloud.delete("port", &port).await.expect(204);
    let mut wanted =
        ["vif-plugged", "vif-unplugged", "vif-plugged", "changed", "vif-deleted"].map(|it| event(it, &port));
    wanted[2]["status"] = "failed".into();
    nova.hears(&wanted).await;
}

#[tokio::test]
async fn a_floating_ip_that_moves_is_news_for_both_servers() {
    let nova = Nova::start();
    let cloud = telling(nova.named()).await;
    let (outer, inner) =
        (cloud.create("network", json!({"router:external": true})).await, cloud.network().await);
    cloud.subnet(&outer, "203.0.113.0/24").await;
    let interface = json!({"subnet_id": id(&cloud.subnet(&inner, "10.0.0.0/24").await)});
    let router = cloud.create("router", json!({"external_gateway_info": {"network_id": id(&outer)}})).await;
    cloud.send("PUT", &format!("routers/{}/add_router_interface", id(&router)), interface).await.expect(200);
    let mut ports = [cloud.port(&inner, of_a_server()).await, cloud.port(&inner, of_a_server()).await];
    ports.sort_by_key(|port| id(port).to_owned());
    let [first, second] = ports.each_ref().map(|port| event("changed", port));

    let floating = json!({"floating_network_id": id(&outer), "port_id": id(&ports[0])});
    let floating = cloud.create("floatingip", floating).await;
    cloud.update("floatingip", &floating, json!({"port_id": id(&ports[1])})).await;
    cloud.delete("floatingip", &floating).await.expect(204);
    nova.hears(&[first.clone(), first, second.clone(), second]).await;
}

#[tokio::test]
async fn each_kind_of_event_can_be_switched_off() {
    for (on_status_changes, names) in [(true, ["vif-plugged", "vif-unplugged"]), (false, ["changed"; 2])] {
        let nova = Nova::start();
        let cloud =
            telling(NovaConfig { on_status_changes, on_data_changes: !on_status_changes, ..nova.named() })
                .await;
        let _agent = Agent::join(&cloud, &report(1)).await;
        let port = bound_port(&cloud, &cloud.network().await).await;
        for (name, status) in [("a", PortStatus::Active), ("b", PortStatus::Down)] {
            rename(&cloud, &port, name).await;
            set_status(&cloud, &port, status).await;
        }
        nova.hears(&names.map(|name| event(name, &port))).await;
    }
}

#[tokio::test]
async fn nova_is_found_in_the_catalogue_and_a_refused_token_is_replaced() {
    let nova = Nova::start();
    let cloud = telling(nova.in_catalogue()).await;
    let port = cloud.port(&cloud.network().await, of_a_server()).await;
    for (name, revoked) in [("a", 0), ("b", 0), ("c", 1)] {
        nova.desk().revoked = Some(revoked);
        rename(&cloud, &port, name).await;
        nova.hears(&[event("changed", &port)]).await;
        assert_eq!(nova.desk().logins, revoked + 1);
    }
}

#[tokio::test]
async fn events_outlast_a_restart_and_every_kind_of_outage() {
    let mut nova = Nova::away();
    let cloud = telling(nova.in_catalogue()).await;
    let _agent = Agent::join(&cloud, &report(1)).await;
    let port = bound_port(&cloud, &cloud.network().await).await;
    set_status(&cloud, &port, PortStatus::Active).await;
    cloud.delete("port", &port).await.expect(204);

    let mut folder = cloud.stop().await;
    nova.listen();
    // The last two are what something other than Nova would answer.
    for status in [503, 500, 403, 404, 200] {
        nova.desk().outage = Some(StatusCode::from_u16(status).unwrap());
        let cloud = Cloud::start_in(folder, |config| config.outbox.nova = Some(nova.named()), |_| {}).await;
        nova.is_tried_again().await;
        folder = cloud.stop().await;
    }
    let _cloud = Cloud::start_in(folder, |config| config.outbox.nova = Some(nova.named()), |_| {}).await;
    nova.is_tried_again().await;
    nova.desk().outage = None;
    nova.hears(&[event("vif-plugged", &port), event("vif-deleted", &port)]).await;
}

#[tokio::test]
async fn one_servers_trouble_holds_up_no_other() {
    let nova = Nova::start();
    let cloud = telling(nova.named()).await;
    let (network, mut ports) = (cloud.network().await, Vec::new());
    for _ in 0..3 {
        ports.push(cloud.port(&network, of_a_server()).await);
    }
    let [broken, unknown, well] = &ports[..] else { unreachable!() };
    nova.desk().broken_server = broken["device_id"].as_str().map(String::from);
    nova.desk().unknown_server = unknown["device_id"].as_str().map(String::from);

    rename(&cloud, broken, "a").await;
    for port in [unknown, well] {
        rename(&cloud, port, "a").await;
        nova.hears(&[event("changed", port)]).await;
    }
    cloud.delete("port", broken).await.expect(204);
    nova.desk().broken_server = None;
    nova.hears(&[event("changed", broken), event("vif-deleted", broken)]).await;
}

#[tokio::test]
async fn each_destination_of_a_migration_is_announced_once() {
    let nova = Nova::start();
    let (cloud, mut agents) = (telling(nova.named()).await, Vec::new());
    for number in 1..=3 {
        agents.push(Agent::join(&cloud, &report(number)).await);
    }
    let port = bound_port(&cloud, &cloud.network().await).await;
    let stored = || cloud.feed.model.borrow().get::<Port>(id(&port).parse().unwrap()).cloned().unwrap();
    for host in ["node2", "node3"] {
        let path = format!("ports/{}/bindings", id(&port));
        cloud.send("POST", &path, json!({"binding": {"host": host}})).await.expect(201);
        rename(&cloud, &port, host).await;
        let (node_binding, progress) =
            (stored().awaited_at().last().unwrap(), MigrationProgress::Programmed(true));
        cloud.updates.send_replace(vec![StatusUpdate::Migration {
            port: stored().id,
            node_binding,
            progress,
        }]);
        nova.hears(&[event("changed", &port), event("vif-plugged", &port)]).await;
    }
    cloud.delete("port", &port).await.expect(204);
    nova.hears(&[event("vif-deleted", &port)]).await;
}

#[tokio::test]
async fn a_missing_certificate_file_matters_only_for_https() {
    let (nova, folder) = (Nova::start(), tempfile::TempDir::new().unwrap());
    let mut settings = nova.named();
    settings.tls.cafile = Some(folder.path().join("missing.pem"));
    let cloud = telling(settings.clone()).await;
    let port = cloud.port(&cloud.network().await, of_a_server()).await;
    rename(&cloud, &port, "a").await;
    nova.hears(&[event("changed", &port)]).await;

    let ServiceEndpoint::Fixed(url) = &mut settings.endpoint else { unreachable!() };
    url.set_scheme("https").unwrap();
    let mut config = Config::new(database_in(&folder));
    config.outbox.nova = Some(settings);
    let refusal = Server::open(config).await.err().expect("the server started").to_string();
    assert!(refusal.contains("[nova]") && refusal.contains("missing.pem"), "{refusal}");
}
