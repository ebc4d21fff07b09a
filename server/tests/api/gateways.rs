//! What routers keep that no client sees: their gateway nodes and their neighbours.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Id, Mac, Neighbour, Node, Router};
use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;
use crate::routers::{attach, detach, external, gateway_on};

pub fn nodes_of(cloud: &Cloud, router: &Value) -> Vec<String> {
    let model = cloud.feed.model.borrow();
    let router = model.get::<Router>(id(router).parse().unwrap()).unwrap();
    router.gateway_nodes().iter().map(|place| model.get(place.node).unwrap().host().to_owned()).collect()
}

async fn join_as_gateway(cloud: &Cloud, number: u8) -> Agent {
    let mut report = report(number);
    report.facts.gateway = true;
    Agent::join(cloud, &report).await
}

#[tokio::test]
async fn gateways_are_spread_and_keep_their_order_as_nodes_come_and_go() {
    let cloud = Cloud::start().await;
    let outside = external(&cloud).await;
    let mut no_tunnels = report(8);
    (no_tunnels.facts.gateway, no_tunnels.facts.local_ip) = (true, None);
    let mut agents = vec![Agent::join(&cloud, &report(9)).await, Agent::join(&cloud, &no_tunnels).await];
    agents.extend([join_as_gateway(&cloud, 1).await, join_as_gateway(&cloud, 2).await]);
    let mut routers = Vec::new();
    for _ in 0..10 {
        routers.push(cloud.create("router", gateway_on(&outside)).await);
    }
    let orders = || routers.iter().map(|router| nodes_of(&cloud, router)).collect::<Vec<_>>();
    let mut expected = orders();
    for order in [["node1", "node2"], ["node2", "node1"]] {
        assert_eq!(expected.iter().filter(|found| **found == order).count(), 5);
    }

    agents.extend([join_as_gateway(&cloud, 3).await, join_as_gateway(&cloud, 4).await]);
    expected.iter_mut().for_each(|order| order.push("node3".into()));
    assert_eq!(orders(), expected);
    let agent = |host| json!({"id": Node::id_of(host)});
    cloud.update("agent", &agent("node1"), json!({"admin_state_up": false})).await;
    cloud.delete("agent", &agent("node3")).await.expect(204);
    assert_eq!(orders(), vec![["node2", "node4"]; 10]);
    assert_eq!(nodes_of(&cloud, &cloud.create("router", gateway_on(&outside)).await), ["node4", "node2"]);
}

fn heard(network: &Value, address: impl Into<IpAddr>, mac: Option<Mac>) -> StatusUpdate {
    heard_for("red", network, address.into(), mac)
}

fn heard_for(project: &str, network: &Value, address: IpAddr, mac: Option<Mac>) -> StatusUpdate {
    StatusUpdate::Neighbour {
        network: id(network).parse().unwrap(),
        address,
        mac,
        project_id: project.into(),
    }
}

fn known(cloud: &Cloud) -> Vec<IpAddr> {
    let mut all: Vec<_> = cloud.feed.model.borrow().all::<Neighbour>().map(|it| it.address).collect();
    all.sort();
    all
}

const MAC: Option<Mac> = Some(Mac([2, 0, 0, 0, 0, 1]));

/// Offers updates until the last of them is stored, as the controller does.
async fn offer(cloud: &Cloud, updates: Vec<StatusUpdate>) {
    let Some(&StatusUpdate::Neighbour { network, address, mac, .. }) = updates.last() else {
        panic!("no neighbour")
    };
    cloud.updates.send_replace(updates);
    let stored = || cloud.feed.model.borrow().get(Neighbour::id_of(network, address)).map(|it| it.mac);
    eventually(async || stored() == mac).await;
    cloud.updates.send_replace(Vec::new());
}

#[tokio::test]
async fn neighbours_last_only_while_they_can_be_right() {
    let cloud = Cloud::start().await;
    let (network, unrouted) = (cloud.network().await, cloud.network().await);
    let (router, subnet) =
        (cloud.create("router", json!({})).await, cloud.subnet(&network, "10.0.0.0/24").await);
    attach(&cloud, &router, &subnet).await.expect(200);
    let port = cloud.port(&network, json!({})).await;
    let host = |number| IpAddr::from([10, 0, 0, number]);
    let updates = vec![
        heard(&json!({"id": Id::<()>::random()}), host(5), MAC),
        heard(&unrouted, host(6), MAC),
        heard(&network, host(7), Some(Mac([0xff; 6]))),
        heard(&network, host(8), port["mac_address"].as_str().unwrap().parse().ok()),
        heard(&network, host(9), MAC),
        heard(&network, host(10), MAC),
        heard(&network, host(11), MAC),
    ];
    offer(&cloud, updates).await;
    assert_eq!(known(&cloud), [8, 9, 10, 11].map(host));

    offer(&cloud, vec![heard(&network, host(10), None)]).await;
    cloud.delete("port", &port).await.expect(204);
    cloud.port(&network, json!({"fixed_ips": [{"ip_address": "10.0.0.9"}]})).await;
    assert_eq!(known(&cloud), [host(11)]);
    detach(&cloud, &router, &subnet).await.expect(200);
    assert!(known(&cloud).is_empty());
}

#[tokio::test]
async fn a_full_table_loses_its_oldest_but_not_the_way_out() {
    let cloud = Cloud::start().await;
    let outside = external(&cloud).await;
    let at = json!([{"ip_address": "203.0.113.99"}]);
    let info = json!({"network_id": id(&outside), "external_fixed_ips": at});
    let router = cloud.create("router", json!({"external_gateway_info": info})).await;
    let routes = json!([{"destination": "10.5.0.0/16", "nexthop": "203.0.113.7"}]);
    cloud.update("router", &router, json!({"routes": routes})).await;
    let oldest = [1, 7, 8].map(|number| IpAddr::from([203, 0, 113, number]));
    offer(&cloud, oldest.map(|address| heard(&outside, address, MAC)).into()).await;
    let gateway = cloud.list("port", &format!("device_id={}", id(&router))).await.remove(0);
    let own_mac = gateway["mac_address"].as_str().unwrap().parse().ok();
    offer(&cloud, vec![heard(&outside, [203, 0, 113, 99], own_mac)]).await;
    let crowd = |number: u32| heard(&outside, Ipv4Addr::from_bits(0x0a00_0000 + number), MAC);
    offer(&cloud, (0..1021).map(crowd).collect()).await;
    assert_eq!(known(&cloud)[1021..], oldest, "a router's own address goes first");
    offer(&cloud, vec![crowd(1021)]).await;
    let known = known(&cloud);
    assert_eq!((known.len(), &known[1022..]), (1024, &oldest[..2]));
}

#[tokio::test]
async fn one_projects_neighbours_push_out_no_others() {
    let cloud = Cloud::start().await;
    let outside = external(&cloud).await;
    cloud.create("router", gateway_on(&outside)).await;
    let [early, late] = [8, 9].map(|number| IpAddr::from([203, 0, 113, number]));
    offer(&cloud, vec![heard_for("quiet", &outside, early, MAC)]).await;
    let crowd = |number: u32| heard(&outside, Ipv4Addr::from_bits(0x0a00_0000 + number), MAC);
    offer(&cloud, (0..1030).map(crowd).collect()).await;
    offer(&cloud, vec![heard_for("quiet", &outside, late, MAC)]).await;
    assert_eq!(known(&cloud)[1022..], [early, late]);
}

#[tokio::test]
async fn new_routers_and_ports_avoid_a_dead_node_until_it_returns() {
    let cloud = Cloud::configured(|config| config.agent_down_time = std::time::Duration::from_secs(1)).await;
    let (outside, network) = (external(&cloud).await, cloud.network().await);
    drop(join_as_gateway(&cloud, 1).await);
    let on_node1 = async || cloud.port(&network, json!({"binding:host_id": "node1"})).await;
    eventually(async || on_node1().await["binding:vif_type"] == "binding_failed").await;
    let (port, mut alive) = (on_node1().await, join_as_gateway(&cloud, 2).await);
    tokio::spawn(async move { while alive.next().await.is_some() {} });
    for _ in 0..4 {
        assert_eq!(nodes_of(&cloud, &cloud.create("router", gateway_on(&outside)).await), ["node2", "node1"]);
    }
    let _back = join_as_gateway(&cloud, 1).await;
    assert_eq!(cloud.show("port", &port).await["binding:vif_type"], "ovs");

    let cloud = cloud.restart().await;
    assert_eq!(cloud.port(&network, json!({"binding:host_id": "node2"})).await["binding:vif_type"], "ovs");
}

#[tokio::test]
async fn an_admin_moves_routers_between_l3_agents() {
    let cloud = Cloud::configured(|config| config.l3.max_gateway_nodes = 1).await;
    let _agents = [join_as_gateway(&cloud, 1).await, Agent::join(&cloud, &report(3)).await];
    let outside = external(&cloud).await;
    let router = cloud.create("router", gateway_on(&outside)).await;
    let _second = join_as_gateway(&cloud, 2).await;
    assert_eq!(cloud.list("agent", "host=node3").await.len(), 3);
    let l3 = cloud.list("agent", "agent_type=L3 agent&sort_key=host&sort_dir=asc").await;
    let [first, second] = &l3[..] else { panic!("{l3:?}") };
    let routers_of = |agent: &Value| path("agent", agent) + "/l3-routers";
    let add = async |agent, router: &Value| {
        cloud.send("POST", &routers_of(agent), json!({"router_id": id(router)})).await
    };
    let agents_of = path("router", &router) + "/l3-agents";
    assert_has(
        &cloud.get(&agents_of).await.expect(200)["agents"][0],
        json!({"id": first["id"], "ha_state": "active"}),
    );

    let dhcp = cloud.list("agent", "agent_type=DHCP agent").await.remove(0);
    let refusals = async {
        add(&dhcp, &router).await.refused(404, "InvalidL3Agent");
        cloud.put("agent", &dhcp, json!({"admin_state_up": false})).await.refused(400, "BadRequest");
        for path in [&agents_of, &routers_of(first)] {
            cloud.member_of("default").get(path).await.refused(403, "PolicyNotAuthorized");
        }
    };
    cloud.unchanged_by(refusals).await;

    add(second, &router).await.expect(201);
    assert_eq!(nodes_of(&cloud, &router), ["node2"]);
    add(first, &router).await.refused(409, "RouterHostedByL3Agent");
    cloud.send("DELETE", &format!("{}/{}", routers_of(second), id(&router)), "").await.expect(204);
    assert_eq!(nodes_of(&cloud, &router), ["node1"]);
    cloud.update("agent", first, json!({"admin_state_up": false})).await;
    assert!(nodes_of(&cloud, &router).is_empty());

    let early = cloud.create("router", json!({})).await;
    add(second, &early).await.expect(201);
    let listed = cloud.get(&(routers_of(second) + "?fields=id")).await.expect(200);
    assert_eq!(listed, json!({"routers": [{"id": id(&early)}]}));
    cloud.delete("agent", &json!({"id": Node::id_of("node2")})).await.expect(204);
    assert!(cloud.list("agent", "host=node2").await.is_empty());
}
