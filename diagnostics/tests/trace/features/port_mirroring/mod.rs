//! Port mirroring in traces.

use deuteron_topology::features::port_mirroring::*;
use deuteron_topology::*;

use crate::fixture::{Fixture, assert_delivered, json, named};

/// Copies what the first guest sends to the third.
fn tapped() -> (Fixture, Id<TapFlow>) {
    let mut fixture = Fixture::new();
    let [source, _, analyser] = fixture.guests.clone();
    let network_key = Key(0xabcde);
    let service = fixture.put(|id, _| TapService { id, meta: named("ids"), port: analyser.id, network_key });
    let (port, direction) = (source.id, TapDirection::Out);
    let flow = fixture.put(|id, key| TapFlow { id, meta: named("watch"), key, service, port, direction });
    (fixture, flow)
}

#[test]
fn a_copy_is_followed_to_its_tap_service() {
    let (fixture, _) = tapped();
    let trace = fixture.trace(fixture.guests[0].id, fixture.guests[1].id, 80);
    assert_delivered(&trace, &["tap flow watch copies it to port", "of tap service ids"]);
}

#[test]
fn a_lost_copy_does_not_count_against_the_packet() {
    let (mut fixture, _) = tapped();
    fixture.change(fixture.guests[2].id, |port| port.admin_state_up = false);
    let trace = fixture.trace(fixture.guests[0].id, fixture.guests[1].id, 80);
    assert_delivered(
        &trace,
        &["tap flow watch makes a copy that does not reach port", "that port is disabled"],
    );
}

#[test]
fn a_frame_for_the_tap_services_own_port_is_not_copied() {
    let (fixture, _) = tapped();
    let trace = fixture.trace(fixture.guests[0].id, fixture.guests[2].id, 80);
    assert!(
        json(&trace).contains("makes no copy, because the frame is for its tap service's own port"),
        "{trace:#?}"
    );
}

#[test]
fn a_tenant_is_not_told_of_another_projects_tap_flow() {
    let (mut fixture, flow) = tapped();
    fixture.hidden = Some(vec![flow.into()]);
    let trace = fixture.trace(fixture.guests[0].id, fixture.guests[1].id, 80);
    assert!(trace.delivered && !json(&trace).contains("tap"), "{trace:#?}");
}
