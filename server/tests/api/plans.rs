use deuteron_protocol::{AgentMessage, LocalPort, NodeReport, Peer, ServerMessage};
use deuteron_topology::dns::ZoneId;
use deuteron_topology::{Datapath, TunnelType};
use serde_json::json;

use crate::agents::{Agent, report};
use crate::harness::*;

/// All that the server has to say by now.
pub async fn news(agent: &mut Agent) -> Vec<ServerMessage> {
    agent.send(&AgentMessage::Confirm(7)).await;
    let mut messages = Vec::new();
    loop {
        match agent.next().await.unwrap() {
            ServerMessage::Current(7) => return messages,
            other => messages.push(other),
        }
    }
}

/// The server must tell of this one alone.
async fn new_local_port(agent: &mut Agent) -> LocalPort {
    let Some(ServerMessage::Services(update)) = news(agent).await.pop() else { panic!("no port came") };
    let [(_, Some(port))] = &update.local_ports[..] else { panic!("not one new port: {update:?}") };
    port.clone()
}

fn node(number: u8, gateway: bool, kinds: &[TunnelType]) -> NodeReport {
    let mut report = report(number);
    (report.facts.gateway, report.facts.tunnel_types) = (gateway, kinds.iter().copied().collect());
    report.facts.datapath = Datapath::System;
    report
}

#[tokio::test]
async fn a_node_watches_the_gateways_by_the_lowest_common_tunnel_type() {
    let cloud = Cloud::start().await;
    let mut first = Agent::join(&cloud, &node(1, false, &TunnelType::ALL)).await;
    let _second = Agent::join(&cloud, &node(2, false, &TunnelType::ALL)).await;
    assert_eq!(news(&mut first).await, []);
    let _gateway = Agent::join(&cloud, &node(3, true, &[TunnelType::Geneve, TunnelType::Gre])).await;
    let Some(ServerMessage::Plan(plan)) = first.next().await else { panic!("no plan came") };
    assert_eq!(plan.peers, [Peer { address: [192, 0, 2, 3].into(), kind: TunnelType::Geneve }].into());
}

#[tokio::test]
async fn a_userspace_node_hears_of_every_other_nodes_address() {
    let cloud = Cloud::start().await;
    let mut userspace = Agent::join(&cloud, &report(1)).await;
    let _kernel = Agent::join(&cloud, &node(2, false, &TunnelType::ALL)).await;
    let Some(ServerMessage::Plan(plan)) = userspace.next().await else { panic!("no plan came") };
    assert_eq!(Vec::from_iter(plan.tunnel_ends), [std::net::IpAddr::from([192, 0, 2, 2])]);
}

#[tokio::test]
async fn an_agent_hears_only_what_differs_and_only_what_its_guests_can_see() {
    let cloud = Cloud::start().await;
    let mut agent = Agent::join(&cloud, &report(1)).await;
    let (shared, tenant) =
        (cloud.create("network", json!({"shared": true})).await, cloud.member_of("tenant"));
    let private = tenant.network().await;
    cloud.subnet(&shared, "10.0.0.0/24").await;
    let inside = tenant.subnet(&private, "10.1.0.0/24").await;
    let guest = cloud.port(&shared, json!({"binding:host_id": "node1", "device_id": "vm"})).await;
    assert_eq!(new_local_port(&mut agent).await.device_id, "vm");

    let interface = tenant.port(&shared, json!({})).await;
    let messages = news(&mut agent).await;
    assert!(matches!(&messages[..], [ServerMessage::Names(names)] if names.hosts.len() == 1), "{messages:?}");

    // A stranger's router brings no names to the shared network's guests.
    let router = tenant.create("router", json!({})).await;
    let action = format!("{}/add_router_interface", path("router", &router));
    for body in [json!({"port_id": id(&interface)}), json!({"subnet_id": id(&inside)})] {
        tenant.send("PUT", &action, body).await.expect(200);
    }
    tenant.port(&private, json!({"dns_name": "hidden"})).await;
    cloud.update("port", &guest, json!({"name": "renamed"})).await;
    assert_eq!(news(&mut agent).await, []);

    // Nor does one's own router bring the shared network's names home.
    let at_home = cloud.port(&private, json!({"binding:host_id": "node1"})).await;
    let port = new_local_port(&mut agent).await;
    assert_eq!(port.port.to_string(), id(&at_home));
    let sees = |network| port.zones.contains(&ZoneId::of_network(id(network).parse().unwrap()));
    assert_eq!((sees(&private), sees(&shared)), (true, false));

    // A zone goes with the last port that sees it.
    cloud.update("port", &at_home, json!({"binding:host_id": ""})).await;
    let Some(ServerMessage::Services(update)) = news(&mut agent).await.pop() else { panic!("no news came") };
    assert!(matches!(update.local_ports[..], [(_, None)]), "{update:?}");
    assert_eq!(update.zones, [(ZoneId::of_network(id(&private).parse().unwrap()), None)]);

    // The router's interface is now the tenant's only port on the shared network.
    cloud.put("network", &shared, json!({"shared": false})).await.refused(409, "InvalidSharedSetting");
}
