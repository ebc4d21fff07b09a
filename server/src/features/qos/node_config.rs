//! The queues that a node's agent sets up for minimum bandwidth rules.

use deuteron_protocol::features::qos::{MinimumBandwidthQueue, Queues};
use deuteron_topology::features::qos::{MinimumBandwidth, QosRule};
use deuteron_topology::tracked::View;
use deuteron_topology::{Node, Port};

/// Only those on the physical networks where the node offers bandwidth.
pub(super) fn queues(view: &View, node: &Node) -> Queues {
    let offered = &node.facts.capabilities.bandwidths;
    if offered.is_empty() || view.all::<QosRule<MinimumBandwidth>>().next().is_none() {
        return Queues::default();
    }
    let ports = view.referrers::<Port>(node.id).into_iter().filter(|port| port.node() == Some(node.id));
    let queues = view
        .with_model(|model| Vec::from_iter(ports.filter_map(|port| MinimumBandwidthQueue::of(model, port))));
    Queues(queues.into_iter().filter(|queue| offered.contains_key(&queue.physnet)).collect())
}
