//! QoS in traces.

use deuteron_topology::features::qos::*;
use deuteron_topology::*;

use crate::fixture::{Fixture, INTERNET, assert_delivered, json, named};

#[test]
fn limits_and_marks_are_shown_where_they_apply() {
    let mut fixture = Fixture::new();
    let [client, server, _] = fixture.guests.clone();
    let policy = fixture.put(|id, _| QosPolicy { id, meta: named("gold"), shared: false, is_default: false });
    for (max_kbps, direction) in [(5000, Direction::Egress), (3000, Direction::Ingress)] {
        let terms = BandwidthLimit { max_kbps, direction, max_burst_kbps: 0 };
        fixture.put(|id, _| QosRule { id, meta: named(""), policy, terms });
    }
    fixture.put(|id, _| QosRule { id, meta: named(""), policy, terms: DscpMarking { dscp_mark: 26 } });
    let public = fixture.deployment.floating_ip(fixture.router, fixture.outside, &server);
    fixture.change::<FloatingIp>(public.device_id.parse().unwrap(), |it| it.attached.set(Some(policy)));
    fixture.attach(client.id, policy);
    let phrases = ["limits it to 5000 kbit/s, and marks it with DSCP 26", "limits it to 3000 kbit/s"];
    assert_delivered(&fixture.trace(client.id, server.id, 80), &phrases);
    assert_delivered(&fixture.trace(INTERNET, server.id, 80), &phrases);

    fixture.hidden = Some(vec![policy.into()]);
    let shown = json(&fixture.trace(client.id, server.id, 80));
    assert!(
        shown.contains("another project's QoS policy") && !shown.contains("gold") && !shown.contains("kbit")
    );
}
