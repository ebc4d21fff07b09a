//! Port forwardings in traces.

use deuteron_topology::features::port_forwarding::*;
use deuteron_topology::*;

use crate::fixture::{Fixture, INTERNET, address, assert_delivered, assert_dropped, named};

#[test]
fn a_forwarded_port_leads_to_its_guest_and_back() {
    let mut fixture = Fixture::new();
    let ([client, server, _], router) = (fixture.guests.clone(), fixture.router);
    let public = fixture.deployment.floating_ip(router, fixture.outside, &server);
    let floating: Id<FloatingIp> = public.device_id.parse().unwrap();
    let fixed = fixture.deployment.model.get(floating).unwrap().target.unwrap().address;
    fixture.change(floating, |it| it.target = None);
    fixture.change(floating, |it| it.attached.set(Some(router)));
    fixture.put(|id, key| PortForwarding {
        id,
        meta: named(""),
        key,
        floating,
        protocol: IpProtocol::Tcp,
        external: PortRange::one(2080),
        port: server.id,
        address: fixed,
        internal: PortRange::one(80),
    });
    let phrases = [&*format!(":2080 to {fixed}:80"), &format!("back from {fixed}:80")];
    for hidden in [None, Some(vec![])] {
        fixture.hidden = hidden;
        assert_delivered(&fixture.trace(INTERNET, address(&public), 2080), &phrases);
        assert_delivered(&fixture.trace(client.id, address(&public), 2080), &phrases);
        assert_dropped(fixture.trace(INTERNET, address(&public), 80), "no_listener", "no port forwarding");
        let report = fixture.trace(INTERNET, server.id, 80).drop.unwrap();
        assert!(
            report.advice.contains("forwards TCP port 2080 to 80") && report.commands.is_empty(),
            "{report:?}"
        );
    }
}
