//! What an agent is told of minimum bandwidths.

use serde::{Deserialize, Serialize};

use deuteron_topology::features::qos::{MinimumBandwidth, QosPolicy, QosRule};
use deuteron_topology::{Model, Port};

use crate::feature::{Config, Feature};

pub struct Qos;

impl Feature for Qos {
    fn name(&self) -> &'static str {
        "qos"
    }

    fn config_key(&self) -> &'static str {
        "guarantees"
    }

    fn is_in_version_1(&self) -> bool {
        true
    }
}

/// A node's configuration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queues(pub Vec<MinimumBandwidthQueue>);

impl Config for Queues {
    const FEATURE: &'static dyn Feature = &Qos;
}

/// The queue on a node's uplink that guarantees one port its minimum bandwidth.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinimumBandwidthQueue {
    pub physnet: String,
    /// The port's slot.
    pub queue: u16,
    pub kbps: u32,
}

impl MinimumBandwidthQueue {
    /// What the port's policy asks of its node. The physical network is empty if the node tunnels its network.
    pub fn of(model: &Model, port: &Port) -> Option<Self> {
        let network = model.get(port.network)?;
        let rule = model.referrers::<QosRule<MinimumBandwidth>>(QosPolicy::of_port(port, network)?).next()?;
        let node_binding = port.node_binding()?;
        let physnet = network.segment_on(&model.get(node_binding.node)?.facts)?.physnet();
        Some(Self {
            physnet: physnet.unwrap_or_default().into(),
            queue: node_binding.slot,
            kbps: rule.terms.min_kbps,
        })
    }
}
