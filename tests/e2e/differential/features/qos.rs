//! QoS policies. The model does not read them, because they must not change who reaches whom.

use std::collections::{BTreeMap, BTreeSet};

use deuteron_tests::{Api, Record, json};

use crate::differential::cloud::{Cloud, Place};
use crate::differential::deployment::Deployment;
use crate::differential::feature::{Feature, Records};
use crate::differential::generator::{FLOATING_IPS, Generator, NETWORKS, PORTS};

const POLICIES: usize = 2;

/// The policy of each record that has one.
#[derive(Clone, Debug, Default)]
pub struct Policies(BTreeMap<Place, usize>);

impl Feature for Policies {
    fn weight(&self) -> usize {
        4
    }

    fn change(&mut self, generator: &mut Generator, _: &Cloud) {
        let places = [
            Place::Port(generator.below(PORTS)),
            Place::Network(generator.below(NETWORKS)),
            Place::FloatingIp(generator.below(FLOATING_IPS)),
        ];
        let place = generator.one_of(&places);
        self.0.remove(&place);
        self.0.extend(generator.maybe(70, POLICIES).map(|policy| (place, policy)));
    }

    fn deploy(&self, deployment: &Deployment) -> Option<Box<dyn Records>> {
        Some(Box::new(PolicyRecords(
            (0..POLICIES).map(|index| create_policy(&deployment.lab.api, index)).collect(),
        )))
    }
}

struct PolicyRecords(Vec<Record>);

impl Records for PolicyRecords {
    fn update(&mut self, deployment: &Deployment, old: &Cloud) {
        let (Policies(old), Policies(new)) = (old.feature(), deployment.cloud.feature());
        let places: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        for place in places.into_iter().filter(|place| old.get(place) != new.get(place)) {
            let policy = new.get(place).map(|&it| self.0[it].id());
            deployment.lab.api.update(deployment.record_of(*place), json!({"qos_policy_id": policy}));
        }
    }
}

/// The limits are far above what the probes need.
fn create_policy(api: &Api, index: usize) -> Record {
    let policy = api.create("policy", json!({"name": format!("generous{index}")}));
    api.create_in(&policy, "dscp_marking_rule", json!({"dscp_mark": 16 + 10 * index}));
    for direction in ["ingress", "egress"] {
        api.create_in(
            &policy,
            "bandwidth_limit_rule",
            json!({"max_kbps": 1_000_000, "direction": direction}),
        );
        if index > 0 {
            api.create_in(
                &policy,
                "packet_rate_limit_rule",
                json!({"max_kpps": 100, "direction": direction}),
            );
        }
    }
    policy
}
