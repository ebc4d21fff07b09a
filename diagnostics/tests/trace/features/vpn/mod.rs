//! VPNs in traces.

use deuteron_topology::features::vpn::*;

use crate::fixture::{Fixture, address, assert_dropped, assert_says, assert_unknown, json, named, sample};

#[test]
fn a_vpn_is_followed_to_strongswan_and_from_it() {
    const FAR: &str = "172.16.0.1";
    let mut fixture = Fixture::new();
    let (guest, router, transit) = (fixture.guests[0].id, fixture.router, fixture.deployment.overlay(false));
    fixture.change(transit.subnet, |it| it.cidr = "169.254.0.0/24".parse().unwrap());
    fixture.deployment.interface(router, transit);
    let gateway = address(fixture.interface(transit));
    fixture.change(transit.subnet, |it| it.gateway_ip = Some(gateway));
    let strongswan = fixture.appliance(router.into(), STRONGSWAN, transit, "0.0.0.0/0");
    let service =
        fixture.put(|id, _| VpnService { id, meta: named(""), admin_state_up: true, router, subnet: None });
    let (meta, subnets) = (named("branch"), vec![fixture.inside.subnet]);
    let mut sample = SiteConnection { admin_state_up: true, is_up: true, ..sample() };
    (sample.peer.prefixes, sample.peer.psk.0) = (vec!["172.16.0.0/24".parse().unwrap()], "Swordfish".into());
    let connection =
        fixture.put(|id, key| SiteConnection { id, key, meta, service, router, subnets, ..sample });

    let phrases = ["to encrypt for VPN connection branch", "The trace ends at the strongSwan"];
    for hidden in [None, Some(vec![strongswan.id.into(), transit.id.into()])] {
        fixture.hidden = hidden;
        for trace in [fixture.trace(guest, FAR, 80), fixture.trace(FAR, guest, 80)] {
            assert_says(&trace, &phrases);
            let shown = json(&trace);
            assert_eq!(shown.contains(&strongswan.id.to_string()), fixture.hidden.is_none());
            assert!(!shown.contains("Swordfish") && !shown.contains("another project"), "{trace:#?}");
        }
        assert_unknown(&fixture.trace(guest, FAR, 80), true, "reaches the strongSwan");
    }
    fixture.change(connection, |it| it.is_up = false);
    for trace in [fixture.trace(guest, FAR, 80), fixture.trace(FAR, guest, 80)] {
        assert!(!assert_dropped(trace, "vpn_down", "VPN connection branch is down").is_reply);
    }
}
