//! Cases for the [cost tests](crate::cost).

use serde_json::{Value as Json, json};

use crate::cost::*;

fn connection(n: usize, peer_cidrs: Json) -> Json {
    json!({
        "vpnservice_id": "<service>", "ikepolicy_id": "<ike>", "ipsecpolicy_id": "<ipsec>", "psk": "key",
        "peer_address": address(203, n), "peer_id": format!("peer{n}"), "peer_cidrs": peer_cidrs,
    })
}

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("vpn/ikepolicies", blank),
        case("vpn/ipsecpolicies", blank),
        case("vpn/endpoint-groups", |_, n| {
            each("", n, |_| json!({"type": "subnet", "endpoints": ["<subnet>"]}))
        }),
        case("vpn/vpnservices", |_, n| each("", n, |_| json!({"router_id": "<router>"}))),
        case("vpn/ipsec-site-connections", |_, n| each("", n, |n| connection(n, json!([prefix(11, n)])))),
    ];
    let lists = vec![
        list_case(
            "vpn/endpoint-groups",
            "endpoints",
            32,
            |_, n| json!({"type": "cidr", "endpoints": prefixes(n)}),
        ),
        list_case("vpn/ipsec-site-connections", "peer_cidrs", 32, |_, n| connection(0, prefixes(n))),
    ];
    Cases { collections, lists, setup: Some(setup), ..Cases::default() }
}

fn setup(site: &mut Site) {
    site.add("ike", "vpn/ikepolicies", json!({}));
    site.add("ipsec", "vpn/ipsecpolicies", json!({}));
    site.add("service", "vpn/vpnservices", json!({"router_id": "<router>", "subnet_id": "<subnet>"}));
}
