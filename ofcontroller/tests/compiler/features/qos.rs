//! What a change to a QoS policy costs.

use deuteron_topology::features::qos::{BandwidthLimit, QosPolicy, QosRule};
use deuteron_topology::*;

use crate::deployment::{Deployment, GATEWAYS};
use crate::feature_cost::{assert_cost_is_constant, attach};

fn qos_policy(deployment: &mut Deployment, guest: &Port) -> Id<QosPolicy> {
    let id = deployment.name().0;
    attach(deployment, guest.id, QosPolicy { id, meta: Meta::default(), shared: false, is_default: false });
    id
}

fn add_limit(deployment: &mut Deployment, policy: Id<QosPolicy>) {
    let (id, terms) = (deployment.name().0, BandwidthLimit { max_kbps: 1000, ..Default::default() });
    deployment.model.put(QosRule { id, meta: Meta::default(), policy, terms }).unwrap();
}

#[test]
fn a_rule_costs_the_same_among_ten_times_the_ports() {
    assert_cost_is_constant(GATEWAYS + 2..GATEWAYS + 3, |deployment, own| {
        let policy = qos_policy(deployment, &own.guests[2]);
        move |deployment: &mut Deployment| add_limit(deployment, policy)
    });
}
