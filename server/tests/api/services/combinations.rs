//! Records that are sound alone and cannot work together, whichever comes first.

use serde_json::{Value, json};

use super::Site;
use crate::harness::*;

#[track_caller]
fn refused_for(answer: Answer, status: u16, reason: &str) {
    let body = answer.expect(status);
    assert!(body["NeutronError"]["message"].as_str().unwrap().contains(reason), "{body}");
}

impl Site {
    /// Keeps the record under its kind.
    async fn add_with(&mut self, kind: &'static str, changes: Value) {
        let record = self.post(kind, changes).await.expect(201)[kind].take();
        self.records.insert(kind, record);
    }

    async fn remove(&self, kind: &str) {
        self.send("DELETE", &self.path(kind), json!({})).await.expect(204);
    }

    async fn add_flows(&mut self, protocol: &str) {
        self.add("loadbalancer").await;
        self.add_with("listener", json!({"protocol": protocol})).await;
        self.add_with("pool", json!({"protocol": protocol})).await;
    }

    async fn join(&self, named: Value) -> Answer {
        self.send("PUT", "routers/<router>/add_router_interface", named).await
    }

    async fn other_subnet(&self, cidr: &str) -> Value {
        self.owner.subnet(&self.owner.network().await, cidr).await
    }
}

#[tokio::test]
async fn a_port_that_a_balancer_gives_back_is_secured_again() {
    let cloud = Cloud::start().await;
    let (network, guest) = (cloud.create("network", json!({"shared": true})).await, cloud.member_of("guest"));
    cloud.subnet(&network, "10.1.0.0/24").await;
    let port = guest.port(&network, json!({})).await;
    let balancer = guest.create("loadbalancer", json!({"vip_port_id": id(&port)})).await;
    guest.delete("loadbalancer", &balancer).await.expect(204);
    let wanted = json!({"port_security_enabled": true, "security_groups": port["security_groups"]});
    assert_has(&guest.show("port", &port).await, wanted);
}

#[tokio::test]
async fn only_an_admin_deletes_a_default_firewall_group() {
    let cloud = Cloud::start().await;
    let owner = cloud.member_of("blue");
    let group = &owner.list("firewall_group", "").await[0];
    owner.delete("firewall_group", group).await.refused(409, "FirewallGroupCannotRemoveDefault");
    cloud.delete("firewall_group", group).await.expect(204);
}

#[tokio::test]
async fn no_member_is_a_dhcp_client() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("UDP").await;
    for port in [68, 546] {
        refused_for(site.post("member", json!({"protocol_port": port})).await, 400, "DHCP");
    }
    site.add("member").await;
}

#[tokio::test]
async fn no_member_is_a_balancer() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("TCP").await;
    let far = site.other_subnet("10.21.0.0/24").await;
    site.join(json!({"subnet_id": id(&far)})).await.expect(200);
    for (subnet, address) in [("<subnet>", "10.20.0.101"), (id(&far), "10.21.0.101")] {
        let (member, other) =
            (json!({"address": address}), json!({"vip_subnet_id": subnet, "vip_address": address}));
        site.add_with("member", member.clone()).await;
        refused_for(site.post("loadbalancer", other.clone()).await, 409, "of another load balancer");
        site.remove("member").await;
        site.post("loadbalancer", other).await.expect(201);
        refused_for(site.post("member", member).await, 400, "a load balancer's address");
    }
}

#[tokio::test]
async fn the_flows_do_not_balance_through_a_guarded_interface() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add_flows("TCP").await;
    let interface = &site.owner.list("port", &site.fill("device_id=<router>")).await[0];
    let (guard, far) = (json!({"ports": [id(interface)]}), json!({"address": "10.21.0.10"}));
    site.add_with("member", far.clone()).await;
    refused_for(site.owner.post("firewall_group", guard.clone()).await, 409, "cannot judge");
    site.remove("member").await;
    site.owner.create("firewall_group", guard).await;
    refused_for(site.post("member", far.clone()).await, 409, "cannot judge");
    site.add("member").await;

    site.add_with("listener", json!({"protocol_port": 81})).await;
    site.add("pool").await;
    site.add_with("member", far).await;
    let in_flows = json!({"protocol": "TCP", "protocol_port": 82, "default_pool_id": "<pool>"});
    refused_for(site.post("listener", in_flows).await, 409, "cannot judge");
}

#[tokio::test]
async fn a_forwarding_leads_to_no_balancer_and_no_router() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    let on_web = json!({"vip_port_id": "<web>", "vip_address": null});
    site.add("port_forwarding").await;
    refused_for(site.post("loadbalancer", on_web.clone()).await, 409, "port_forwarding");
    site.send("DELETE", &site.path("floatingip"), json!({})).await.refused(409, "FipInUseByPortForwarding");
    let second = site.owner.create("router", json!({})).await;
    let join = path("router", &second) + "/add_router_interface";
    refused_for(site.send("PUT", &join, json!({"port_id": "<web>"})).await, 409, "port_forwarding");
    site.remove("port_forwarding").await;
    site.add_with("loadbalancer", on_web).await;
    refused_for(site.post("port_forwarding", json!({})).await, 400, "load balancer");
}

#[tokio::test]
async fn a_port_with_a_qos_policy_becomes_no_interface() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add("policy").await;
    let network = json!({"id": site.other_subnet("10.21.0.0/24").await["network_id"]});
    let port = site.owner.port(&network, json!({"qos_policy_id": id(&site.records["policy"])})).await;
    refused_for(site.join(json!({"port_id": id(&port)})).await, 409, "policy");
}

#[tokio::test]
async fn a_forwardings_target_has_no_floating_ip_on_any_network() {
    let cloud = Cloud::start().await;
    let site = Site::bare(&cloud).await;
    let outside = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&outside, "203.0.113.0/24").await;
    let router = site.owner.create("router", json!({"external_gateway_info": on(&outside, json!({}))})).await;
    site.send("PUT", &(path("router", &router) + "/add_router_interface"), json!({"port_id": "<parent>"}))
        .await
        .expect(200);
    let whole = json!({"floating_network_id": id(&outside), "port_id": id(&site.records["web"])});
    site.owner.create("floatingip", whole).await;
    site.post("port_forwarding", json!({})).await.refused(409, "FloatingIPPortAlreadyAssociated");
}

#[tokio::test]
async fn an_endpoint_group_holds_no_other_projects_subnet() {
    let cloud = Cloud::start().await;
    let subnet = cloud.subnet(&cloud.create("network", json!({"shared": true})).await, "10.1.0.0/24").await;
    let group = json!({"type": "subnet", "endpoints": [id(&subnet)]});
    cloud.member_of("guest").post("endpoint_group", group).await.expect(403);
}

#[tokio::test]
async fn a_router_changes_only_as_its_site_connections_allow() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    site.remove("port_forwarding").await;
    let clashing = site.other_subnet("172.16.0.0/25").await;
    refused_for(site.join(json!({"subnet_id": id(&clashing)})).await, 409, "overlap");
    let port = site.owner.port(&json!({"id": clashing["network_id"]}), json!({})).await;
    refused_for(site.join(json!({"port_id": id(&port)})).await, 409, "overlap");
    site.join(json!({"subnet_id": id(&site.other_subnet("10.21.0.0/24").await)})).await.expect(200);
    for (cidr, status) in [("2001:db8::/64", 409), ("172.16.0.128/25", 409), ("203.0.113.0/24", 200)] {
        let outside = cloud.create("network", json!({"router:external": true})).await;
        cloud.subnet(&outside, cidr).await;
        site.put("router", json!({"external_gateway_info": on(&outside, json!({}))})).await.expect(status);
    }
}
