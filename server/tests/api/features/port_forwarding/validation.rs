//! Which requests are accepted and which are refused.

use serde_json::json;

use crate::harness::*;
use crate::site::{Site, assert_refused, refused_for, with_policy};

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        ("port_forwarding", json!({"protocol": "icmp"}), "tcp or udp"),
        ("port_forwarding", json!({"internal_port": 23}), "overlap"),
        ("port_forwarding", json!({"external_port_range": "1:9"}), "either external_port or"),
        ("port_forwarding", json!({"internal_port": null, "internal_port_range": "1:9"}), "as many as"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn an_update_cannot_undo_what_another_record_needs() {
    let cases = [
        ("floatingip", json!({"port_id": "<parent>"}), "in use by the port_forwarding"),
        ("router", json!({"external_gateway_info": null}), "needs the router's gateway"),
    ];
    assert_refused("PUT", 409, &cases).await;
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
async fn many_outer_ports_can_lead_to_one() {
    let cloud = Cloud::start().await;
    let site = Site::bare(&cloud).await;
    let ranges = json!({"external_port": null, "external_port_range": "8000:8009", "internal_port": null, "internal_port_range": "90"});
    let made = site.post("port_forwarding", ranges).await.expect(201);
    let wanted = json!({"external_port": null, "external_port_range": "8000:8009", "internal_port": 90, "internal_port_range": "90:90"});
    assert_has(&made["port_forwarding"], wanted);
    let ip = site.show("floatingip").await;
    assert_eq!(ip["port_forwardings"][0]["id"], made["port_forwarding"]["id"]);
    assert_eq!(ip["router_id"], site.records["router"]["id"]);
}

#[tokio::test]
async fn a_policy_file_names_the_rules_as_neutron_does() {
    let cloud = with_policy("update_floatingip_port_forwarding:description: '!'").await;
    let mut site = Site::bare(&cloud).await;
    site.add("port_forwarding").await;
    site.put("port_forwarding", json!({"description": "ssh"})).await.expect(403);
    site.put("port_forwarding", json!({"external_port": 22})).await.expect(200);
}
