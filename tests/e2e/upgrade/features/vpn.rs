use super::{Checks, Cloud};
use deuteron_tests::vpn::{PROTECTED, Peer, connect};

pub fn add(Cloud { site, front, client, .. }: &Cloud, checks: &mut Checks) {
    let peer = Peer::start(site, 2);
    let (service, connection) = connect(site, front, 2);
    [service, connection].iter().for_each(|record| site.api.wait_for_status(record, "ACTIVE"));

    checks.list(&["vpn/vpnservices", "vpn/ikepolicies", "vpn/ipsecpolicies", "vpn/endpoint-groups"]);
    checks.list(&["vpn/ipsec-site-connections"]);
    checks.ping("through a VPN", client, PROTECTED);
    checks.probe(move |Cloud { site, client, .. }| {
        let _running = &peer;
        client.exchange_tcp(&site.outside(), PROTECTED);
    });
}
