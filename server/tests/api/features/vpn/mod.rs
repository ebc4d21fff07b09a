//! VPNs.

mod secrets;
mod validation;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::PRIVATE;

const KEY: &str = "a key that nobody may read";

pub fn fixture() -> Fixture {
    let connection = json!({
        "vpnservice_id": "<vpnservice>", "ikepolicy_id": "<ikepolicy>", "ipsecpolicy_id": "<ipsecpolicy>",
        "peer_address": "192.0.2.200", "peer_id": "far.example", "peer_cidrs": ["172.16.0.0/24"], "psk": KEY,
    });
    let by_groups = json!({
        "vpnservice_id": "<open_service>", "ikepolicy_id": "<ikepolicy>", "ipsecpolicy_id": "<ipsecpolicy>",
        "local_ep_group_id": "<endpoint_group>", "peer_ep_group_id": "<peers>",
        "peer_address": "192.0.2.201", "peer_id": "other.example", "psk": "key",
    });
    Fixture {
        kinds: vec![
            Kind::new("ikepolicy", "vpn/ikepolicies", PRIVATE, json!({"ike_version": "v2"})),
            Kind::new("ipsecpolicy", "vpn/ipsecpolicies", PRIVATE, json!({"pfs": "group14"})),
            Kind::new(
                "endpoint_group",
                "vpn/endpoint-groups",
                PRIVATE,
                json!({"type": "subnet", "endpoints": ["<subnet>"]}),
            ),
            Kind::new(
                "vpnservice",
                "vpn/vpnservices",
                PRIVATE,
                json!({"router_id": "<router>", "subnet_id": "<subnet>"}),
            ),
            Kind::new(
                "ipsec_site_connection",
                "vpn/ipsec-site-connections",
                ["yyy???", "yyy---", "yyy???", "yyy???"],
                connection,
            ),
        ],
        variants: vec![
            ("peers", "endpoint_group", json!({"type": "cidr", "endpoints": ["172.17.0.0/24"]})),
            ("open_service", "vpnservice", json!({"router_id": "<router>"})),
            ("by_groups", "ipsec_site_connection", by_groups),
        ],
        service_plugin: "vpnaas",
        probe: "extensions/vpnaas",
        optional_prefix: Some("vpn/"),
        ..Fixture::default()
    }
}
