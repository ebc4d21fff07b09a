//! Trunks in traces.

use deuteron_diagnostics::trace::frames::{self, Batch, Frame, Location};
use deuteron_diagnostics::trace::{Headers, Transport};
use deuteron_topology::features::trunk::*;
use deuteron_topology::*;

use crate::deployment::GATEWAYS;
use crate::fixture::{Fixture, address, named};

#[test]
fn a_subport_sends_and_receives_by_its_own_id() {
    let mut fixture = Fixture::new();
    let (parent, network) = (fixture.guests[0].id, fixture.deployment.overlay(false));
    let [child_port, other] = [0, 1].map(|node| fixture.deployment.guest(network, GATEWAYS + node, None));
    let trunk = fixture.put(|id, _| Trunk { id, meta: named("trunk"), port: parent, admin_state_up: true });
    fixture.attach(parent, trunk);
    fixture.change(child_port.id, |it| it.parent_port = Some(ParentPort { port: parent, vlan: 101 }));
    let trace = fixture.trace(child_port.id, other.id, 80);
    assert!(trace.delivered, "{trace:#?}");
    for step in [trace.request.first().unwrap(), trace.reply.last().unwrap()] {
        assert!(
            step.records[0].id.uuid() == child_port.id.uuid() && step.text.contains("as VLAN 101"),
            "{step:?}"
        );
    }

    let transport = Transport::Udp { from: 1, to: 2 };
    for (from, to) in [(&child_port, &other), (&other, &child_port)] {
        let headers = Headers { source: address(from), destination: address(to), transport };
        let frame =
            Frame { at: Location::Port(from.id), source_mac: from.mac, destination_mac: to.mac, headers };
        let answer =
            frames::follow(&fixture.context(), &Batch { frames: vec![frame], connections: vec![] }).unwrap();
        assert!(
            matches!(answer.outcomes[0].copies[..], [Frame { at: Location::Port(at), .. }] if at == to.id)
        );
    }
}
