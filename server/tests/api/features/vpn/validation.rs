//! Which requests are accepted and which are refused.

use serde_json::json;

use crate::harness::*;
use crate::site::{Site, assert_refused, built_then_disabled, refused_for};

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        ("ikepolicy", json!({"phase1_negotiation_mode": "aggressive"}), "hash of the key"),
        ("ikepolicy", json!({"ike_version": "v1", "encryption_algorithm": "aes-128-gcm-16"}), "IKEv1"),
        ("ikepolicy", json!({"lifetime": {"units": "kilobytes"}}), "seconds"),
        ("ipsecpolicy", json!({"transform_protocol": "ah"}), "encrypts nothing"),
        ("ipsecpolicy", json!({"encapsulation_mode": "transport"}), "cannot join subnets"),
        (
            "endpoint_group",
            json!({"type": "cidr", "endpoints": ["10.1.0.0/24", "fd00::/64"]}),
            "one IP version",
        ),
        ("ipsec_site_connection", json!({"peer_address": "far.example"}), "no name is looked up"),
        ("ipsec_site_connection", json!({"peer_cidrs": ["10.20.0.0/16"]}), "subnet of the router"),
        ("ipsec_site_connection", json!({"peer_address": "169.254.1.1"}), "another host"),
        (
            "ipsec_site_connection",
            json!({"peer_address": "192.0.2.201", "peer_id": "FAR.example", "peer_cidrs": ["172.17.0.0/24"], "psk": "x"}),
            "another key",
        ),
        ("ipsec_site_connection", json!({}), "same endpoints"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn an_update_cannot_undo_what_another_record_needs() {
    let cases = [("ikepolicy", json!({"pfs": "group19"}), "in use by the ipsec_site_connection")];
    assert_refused("PUT", 409, &cases).await;
}

#[tokio::test]
async fn text_cannot_add_a_line_to_a_configuration() {
    for end in ["\n", "\r", "\0"] {
        let text = |start: &str| format!("{start}{end}http-request");
        let cases = [
            ("ipsec_site_connection", json!({"peer_id": text("a")}), "a host name"),
            ("ipsec_site_connection", json!({"local_id": text("a")}), "a host name"),
        ];
        assert_refused("PUT", 400, &cases).await;
    }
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

#[tokio::test]
async fn a_lifetime_is_answered_as_it_was_sent_and_read_as_a_number() {
    let cloud = Cloud::start().await;
    for kind in ["ikepolicy", "ipsecpolicy"] {
        let policy = cloud.create(kind, json!({"lifetime": {"value": "1000"}})).await;
        assert_eq!(policy["lifetime"], json!({"units": "seconds", "value": "1000"}));
        for value in [json!(3000), json!("2000")] {
            let sent = json!({"lifetime": {"units": "seconds", "value": value}});
            assert_has(&cloud.update(kind, &policy, sent.clone()).await, sent);
        }
        assert_eq!(cloud.show(kind, &policy).await["lifetime"]["value"], 2000);
    }
}

#[tokio::test]
async fn a_router_stays_while_vpns_are_disabled() {
    let (cloud, site) = built_then_disabled("vpnaas").await;
    cloud.delete("router", &site.records["router"]).await.refused(409, "RouterInUseByVPNService");
}
