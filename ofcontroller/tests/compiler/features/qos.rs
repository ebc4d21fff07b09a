//! What a change to a QoS policy costs.

use deuteron_topology::features::qos::{BandwidthLimit, QosPolicy, QosRule};
use deuteron_topology::*;

use crate::estate::{Estate, GATEWAYS};
use crate::feature_cost::{assert_cost_is_constant, attach};

fn qos_policy(estate: &mut Estate, guest: &Port) -> Id<QosPolicy> {
    let id = estate.name().0;
    attach(estate, guest.id, QosPolicy { id, meta: Meta::default(), shared: false, is_default: false });
    id
}

fn add_limit(estate: &mut Estate, policy: Id<QosPolicy>) {
    let (id, terms) = (estate.name().0, BandwidthLimit { max_kbps: 1000, ..Default::default() });
    estate.model.put(QosRule { id, meta: Meta::default(), policy, terms }).unwrap();
}

#[test]
fn a_rule_costs_the_same_among_ten_times_the_ports() {
    assert_cost_is_constant(GATEWAYS + 2..GATEWAYS + 3, |estate, own| {
        let policy = qos_policy(estate, &own.guests[2]);
        move |estate: &mut Estate| add_limit(estate, policy)
    });
}
