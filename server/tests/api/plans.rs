use std::collections::BTreeMap;

use deuteron_protocol::{AgentMessage, LocalPort, NodeReport, Peer, ServerMessage};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Datapath, TunnelType};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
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
async fn new_caller(agent: &mut Agent) -> LocalPort {
    let Some(ServerMessage::Services(update)) = news(agent).await.pop() else { panic!("no caller came") };
    let [(_, Some(caller))] = &update.local_ports[..] else { panic!("not one new caller: {update:?}") };
    caller.clone()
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
    assert_eq!(new_caller(&mut agent).await.device_id, "vm");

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
    let caller = new_caller(&mut agent).await;
    assert_eq!(caller.port.to_string(), id(&at_home));
    let sees = |network| caller.zones.contains(&ZoneId::of_network(id(network).parse().unwrap()));
    assert_eq!((sees(&private), sees(&shared)), (true, false));

    // A zone goes with the last caller that sees it.
    cloud.update("port", &at_home, json!({"binding:host_id": ""})).await;
    let Some(ServerMessage::Services(update)) = news(&mut agent).await.pop() else { panic!("no news came") };
    assert!(matches!(update.local_ports[..], [(_, None)]), "{update:?}");
    assert_eq!(update.zones, [(ZoneId::of_network(id(&private).parse().unwrap()), None)]);

    // The router's interface is now the tenant's only port on the shared network.
    cloud.put("network", &shared, json!({"shared": false})).await.refused(409, "InvalidSharedSetting");
}

/// What an agent makes of all that it is told.
#[derive(Debug, Default, PartialEq)]
struct Mirror {
    callers: BTreeMap<u16, LocalPort>,
    zones: BTreeMap<ZoneId, (String, BTreeMap<HostId, Host>)>,
}

impl Mirror {
    fn follow(&mut self, messages: Vec<ServerMessage>) {
        fn update<K: Ord, V>(map: &mut BTreeMap<K, V>, (key, value): (K, Option<V>)) {
            map.remove(&key);
            map.extend(value.map(|value| (key, value)));
        }
        for message in messages {
            match message {
                ServerMessage::Names(names) => {
                    let (_, hosts) = self.zones.entry(names.zone).or_default();
                    names.hosts.into_iter().for_each(|host| update(hosts, host));
                }
                ServerMessage::Services(services) => {
                    services.local_ports.into_iter().for_each(|caller| update(&mut self.callers, caller));
                    for (zone, domain) in services.zones {
                        let (_, hosts) = self.zones.remove(&zone).unwrap();
                        self.zones.extend(domain.map(|domain| (zone, (domain, hosts))));
                    }
                }
                _ => {}
            }
        }
    }
}

#[tokio::test]
async fn what_an_agent_was_told_change_by_change_is_what_a_new_server_tells_it() {
    let (mut cloud, mut random) = (Cloud::start().await, StdRng::seed_from_u64(1));
    let (mut networks, mut ports) = (Vec::new(), Vec::new());
    for number in 0..4 {
        let network = cloud.network().await;
        networks.push((cloud.subnet(&network, &format!("10.0.{number}.0/24")).await, network));
    }
    let routers = [cloud.create("router", json!({})).await, cloud.create("router", json!({})).await];
    let mut before = Mirror::default();
    for _ in 0..6 {
        let (mut agent, mut mirror) = (Agent::open(&cloud).await, Mirror::default());
        agent.tell(&report(1)).await;
        mirror.follow(news(&mut agent).await);
        assert_eq!(mirror, before);
        for step in 0..30 {
            let (subnet, network) = networks.choose(&mut random).unwrap();
            let host = json!({"binding:host_id": *["node1", ""].choose(&mut random).unwrap()});
            match (random.random_range(0..8), ports.choose(&mut random)) {
                (0, Some(port)) => drop(cloud.update("port", port, host).await),
                (1, Some(port)) => {
                    drop(cloud.update("port", port, json!({"dns_name": format!("vm{step}")})).await)
                }
                (2, Some(_)) => drop(cloud.delete("port", &ports.swap_remove(0)).await.expect(204)),
                (3, _) => drop(
                    cloud
                        .update("network", network, json!({"dns_domain": format!("d{step}.example.")}))
                        .await,
                ),
                // About half are refused, and change nothing.
                (kind @ (4 | 5), _) => {
                    let (router, verb) = (routers.choose(&mut random).unwrap(), ["add", "remove"][kind - 4]);
                    let action = format!("{}/{verb}_router_interface", path("router", router));
                    cloud.send("PUT", &action, json!({"subnet_id": id(subnet)})).await;
                }
                _ => ports.push(cloud.port(network, host).await),
            }
            mirror.follow(news(&mut agent).await);
        }
        drop(agent);
        (before, cloud) = (mirror, cloud.restart().await);
    }
    assert!(before.callers.len() > 3, "{before:?}");
}
