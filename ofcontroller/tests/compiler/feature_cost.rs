//! Measures what a change to a feature's record costs, where one tenant alone uses the feature.

use std::ops::Range;

use deuteron_topology::{Id, Port, Record};

use crate::deployment::{Deployment, GATEWAYS, flat};
use crate::growth::{Tenant, nodes, tenant, touched};

/// Each of the tenant's guests has a node of its own, in order after the gateways.
pub const GUESTS: usize = 5;

pub fn attach<T: Record>(deployment: &mut Deployment, port: Id<Port>, record: T) {
    let mut port = deployment.model.get(port).unwrap().clone();
    port.attached.set(Some(record.id()));
    deployment.model.put(record).unwrap();
    deployment.model.put(port).unwrap();
}

/// `prepare` sets the feature up for the tenant, and returns the change. That must touch only the nodes with the
/// numbers in `concerned`, and recompute no more among ten times the tenants and idle guests.
pub fn assert_cost_is_constant<F: Fn(&mut Deployment)>(
    concerned: Range<usize>,
    prepare: impl Fn(&mut Deployment, &Tenant) -> F,
) {
    let recomputed = |size: usize| {
        let mut deployment = Deployment::new(GATEWAYS + size);
        let outside = deployment.network(flat(), true);
        let places = |first| (first..first + GUESTS).map(move |node| GATEWAYS + node % size);
        (0..size).for_each(|first| drop(tenant(&mut deployment, outside, places(first))));
        let own = tenant(&mut deployment, outside, places(0));
        for node in places(0).cycle().take(size) {
            deployment.guest(own.network, node, Some(own.group));
        }
        let change = prepare(&mut deployment, &own);
        deployment.compile();

        change(&mut deployment);
        let cost = deployment.cost();
        assert!(cost.flows() > 0, "the change has no effect");
        assert!(
            touched(&cost).is_subset(&nodes(&deployment, concerned.clone())),
            "the change touches other nodes"
        );
        cost.subjects.len()
    };
    assert_eq!(recomputed(10), recomputed(100));
}
