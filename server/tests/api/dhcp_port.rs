//! The `network:dhcp` port, and the DHCP agents that list a network.

use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;

async fn dhcp_ports(client: &Client, network: &Value) -> Vec<Value> {
    client.list("port", &format!("device_owner=network:dhcp&network_id={}", id(network))).await
}

async fn dhcp_addresses(client: &Client, network: &Value) -> Vec<String> {
    dhcp_ports(client, network).await.iter().flat_map(addresses).map(String::from).collect()
}

fn at(address: &str) -> Value {
    json!({"fixed_ips": [{"ip_address": address}]})
}

#[tokio::test]
async fn the_port_follows_the_dhcp_subnets_once_there_is_an_agent() {
    let cloud = Cloud::start().await;
    let owner = cloud.member_of("p");
    let network = owner.network().await;
    let first = owner.subnet(&network, "10.0.0.0/24").await;
    assert!(dhcp_ports(&owner, &network).await.is_empty());
    let _node = Agent::join(&cloud, &report(1)).await;
    let port = dhcp_ports(&owner, &network).await.remove(0);
    assert_has(&port, json!({"status": "ACTIVE", "project_id": "p", "security_groups": []}));
    assert_eq!(owner.update("port", &port, json!({"admin_state_up": false})).await["status"], "DOWN");

    let second = owner.subnet(&network, "10.1.0.0/24").await;
    let slaac = json!({"ipv6_address_mode": "slaac"});
    let third = owner.create("subnet", subnet_on(&network, "fd00::/64", slaac)).await;
    assert_eq!(dhcp_addresses(&owner, &network).await.len(), 3);
    owner.delete("subnet", &third).await.expect(204);
    assert_eq!(dhcp_addresses(&owner, &network).await, ["10.0.0.2", "10.1.0.2"]);
    owner.update("subnet", &first, json!({"enable_dhcp": false})).await;
    assert_eq!(dhcp_addresses(&owner, &network).await, ["10.1.0.2"]);

    owner.delete("port", &port).await.expect(204);
    assert_ne!(dhcp_ports(&owner, &network).await[0]["id"], port["id"]);
    owner.delete("subnet", &second).await.expect(204);
    assert!(dhcp_ports(&owner, &network).await.is_empty());
    owner.update("subnet", &first, json!({"enable_dhcp": true})).await;
    assert_eq!(dhcp_addresses(&owner, &network).await, ["10.0.0.2"]);
    owner.delete("network", &network).await.expect(204);
    assert!(cloud.list("port", "").await.is_empty());
}

#[tokio::test]
async fn the_port_fails_no_request() {
    let cloud = Cloud::start().await;
    let _node = Agent::join(&cloud, &report(1)).await;
    let owner = cloud.member_of("p");
    let network = owner.network().await;
    let full =
        owner.create("subnet", subnet_on(&network, "10.0.0.0/30", json!({"enable_dhcp": false}))).await;
    owner.port(&network, json!({})).await;
    owner.update("subnet", &full, json!({"enable_dhcp": true})).await;
    assert!(dhcp_ports(&owner, &network).await.is_empty());
    cloud.send("PUT", "quotas/p", json!({"quota": {"port": 1}})).await.expect(200);
    owner.subnet(&network, "10.1.0.0/24").await;
    assert_eq!(dhcp_addresses(&owner, &network).await, ["10.1.0.2"]);
}

#[tokio::test]
async fn its_address_goes_to_whoever_asks_until_a_guest_is_bound() {
    let cloud = Cloud::start().await;
    let _node = Agent::join(&cloud, &report(1)).await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/24").await;
    let guest = cloud.port(&network, at("10.0.0.2")).await;
    assert_eq!(dhcp_addresses(&cloud, &network).await, ["10.0.0.3"]);
    cloud.update("port", &guest, json!({"binding:host_id": "node1"})).await;
    cloud.post("port", on(&network, at("10.0.0.3"))).await.refused(409, "IpAddressAlreadyAllocated");

    for address in ["10.0.0.3", "10.0.0.9"] {
        let mut reserved = at(address);
        (reserved["device_owner"], reserved["device_id"]) = ("network:dhcp".into(), "dhcp-of-neutron".into());
        cloud.port(&network, reserved).await;
    }
    let mut held = dhcp_addresses(&cloud, &network).await;
    held.sort();
    assert_eq!(held, ["10.0.0.3", "10.0.0.9"]);
    cloud.delete("port", &guest).await.expect(204);
    cloud.delete("network", &network).await.expect(204);
}

#[tokio::test]
async fn admins_put_networks_on_agents_and_take_them_off() {
    let cloud = Cloud::start().await;
    let _nodes = [Agent::join(&cloud, &report(1)).await, Agent::join(&cloud, &report(2)).await];
    let agent = cloud.list("agent", "agent_type=DHCP Agent&host=node1").await.remove(0);
    let network = cloud.network().await;
    let of_agent = format!("{}/dhcp-networks", path("agent", &agent));
    let counts = async || {
        let agents = cloud.get(&format!("{}/dhcp-agents", path("network", &network))).await.expect(200);
        let networks = cloud.get(&of_agent).await.expect(200);
        [&agents["agents"], &networks["networks"]].map(|list| list.as_array().unwrap().len())
    };
    assert_eq!(counts().await, [0, 0]);
    cloud.subnet(&network, "10.0.0.0/24").await;
    assert_eq!(counts().await, [2, 1]);

    let (body, entry) = (json!({"network_id": network["id"]}), format!("{of_agent}/{}", id(&network)));
    cloud.send("POST", &of_agent, &body).await.refused(409, "NetworkHostedByDHCPAgent");
    cloud.send("DELETE", &entry, "").await.expect(204);
    cloud.send("DELETE", &entry, "").await.refused(409, "NetworkNotHostedByDhcpAgent");
    assert_eq!(counts().await, [1, 0]);
    cloud.send("POST", &of_agent, &body).await.expect(201);
    assert_eq!(counts().await, [2, 1]);
    cloud.send("POST", &of_agent, json!({"network_id": NO_SUCH_ID})).await.refused(404, "NetworkNotFound");
}

#[tokio::test]
async fn putting_the_port_to_another_use_gets_no_project_past_its_quota() {
    let cloud = Cloud::start().await;
    let _node = Agent::join(&cloud, &report(1)).await;
    cloud.send("PUT", "quotas/p", json!({"quota": {"port": 2}})).await.expect(200);
    let owner = cloud.member_of("p");
    let network = owner.network().await;
    owner.subnet(&network, "10.0.0.0/24").await;
    owner.update("port", &dhcp_ports(&owner, &network).await[0], json!({"device_owner": ""})).await;
    let replacement = dhcp_ports(&owner, &network).await.remove(0);
    for change in [json!({"device_owner": ""}), json!({"device_id": "mine"})] {
        owner.put("port", &replacement, change).await.refused(409, "OverQuota");
    }
    owner.update("port", &replacement, json!({"device_id": "reserved_dhcp_port"})).await;
    assert_eq!(owner.list("port", "").await.len(), 2);
}

#[tokio::test]
async fn a_network_has_no_more_dhcp_ports_than_one_write_can_follow() {
    let cloud = Cloud::start().await;
    let owner = cloud.member_of("p");
    let network = owner.network().await;
    let subnets = [owner.subnet(&network, "10.0.0.0/24").await, owner.subnet(&network, "fd00::/64").await];
    let dhcp = json!({"device_owner": "network:dhcp", "device_id": "dhcp-of-neutron"});
    owner.send("POST", "ports", json!({"ports": vec![on(&network, dhcp.clone()); 32]})).await.expect(201);
    owner.post("port", on(&network, dhcp.clone())).await.refused(409, "OverQuota");
    owner.put("port", &owner.port(&network, json!({})).await, dhcp).await.refused(409, "OverQuota");
    for (subnet, left) in subnets.iter().zip([32, 0]) {
        owner.update("subnet", subnet, json!({"enable_dhcp": false})).await;
        assert_eq!(dhcp_addresses(&owner, &network).await.len(), left);
    }
}
