use deuteron_tests::json;

use crate::chaos::kinds::{DESCRIBED, Fixture, Kind};

/// The VPN service that carries traffic is not among them, since it must stay as it is.
pub fn kinds(Fixture { subnet, .. }: &Fixture) -> Vec<Kind> {
    let endpoints = json!({"type": "subnet", "endpoints": [subnet.id()]});
    vec![
        Kind::owned("ikepolicy", "vpn/ikepolicies", DESCRIBED, json!({})),
        Kind::owned("ipsecpolicy", "vpn/ipsecpolicies", DESCRIBED, json!({})),
        Kind::owned("endpoint_group", "vpn/endpoint-groups", DESCRIBED, endpoints),
    ]
}
