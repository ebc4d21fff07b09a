//! Minimum bandwidths that a node cannot give.

use std::collections::BTreeMap;

use deuteron_protocol::features::qos::MinimumBandwidthQueue;
use deuteron_topology::{Datapath, Node, Port};

use crate::doctor::{Check, CloudState, Finding, listed};

const UNKEPT_GUARANTEE: Check = Check::feature("unkept-guarantee");

/// Ports share the uplink of one physical network on one node.
pub fn unmet_minimums(cloud: &CloudState) -> Vec<Finding> {
    let mut uplinks = BTreeMap::<_, Vec<_>>::new();
    for port in cloud.model.all::<Port>() {
        if let Some((node, MinimumBandwidthQueue { physnet, kbps, .. })) =
            port.node().zip(MinimumBandwidthQueue::of(&cloud.model, port))
        {
            uplinks.entry((node, physnet)).or_default().push((port.id, kbps));
        }
    }
    let unmet = uplinks.into_iter().filter_map(|((node, physnet), ports)| {
        let node = cloud.model.get(node)?;
        let (why, remedy) = shortfall(node, &physnet, ports.iter().map(|&(_, kbps)| u64::from(kbps)).sum())?;
        let (host, names) = (node.host(), listed(ports.iter().map(|&(port, _)| cloud.label(port))));
        let problem = format!("The minimum bandwidth of {names} cannot be kept on {host}: {why}.");
        Some(UNKEPT_GUARANTEE.warning(problem, remedy).on(host).about(ports.first()?.0))
    });
    unmet.collect()
}

/// Why the node cannot give `promised` kbit/s, and what to do.
fn shortfall(Node { facts, .. }: &Node, physnet: &str, promised: u64) -> Option<(String, String)> {
    Some(match (facts.bridge_mappings.get(physnet), facts.capabilities.bandwidths.get(physnet)) {
        (None, _) => (
            "their network leaves that node by no physical bridge".into(),
            "Move their guests to a node that is connected to the provider network.".into(),
        ),
        (_, Some(&capacity)) if promised <= capacity.into() => return None,
        (_, Some(capacity)) => (
            format!("{promised} kbit/s are promised on {physnet}, which has {capacity}"),
            "Move some of their guests to another node, or lower the minimums.".into(),
        ),
        _ if facts.datapath == Datapath::Netdev => (
            "the userspace datapath has no queues".into(),
            "Move their guests to a node with the kernel datapath.".into(),
        ),
        (Some(bridge), None) => (
            format!("the speed of its uplink to {physnet} is not known"),
            format!(
                "Give the speed of {bridge} in [ovs] resource_provider_bandwidths there, and restart the agent."
            ),
        ),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::fixtures::record;

    #[test]
    fn minimums_are_kept_up_to_the_speed_of_the_uplink() {
        let mut node: Node = record(json!({"facts": {
            "tunnel_types": [], "integration_bridge": "br-int", "datapath": "system", "gateway": false,
            "bridge_mappings": {"known": "br-a", "unknown": "br-b"},
            "abilities": {"programs": [], "bandwidths": {"known": 1000}},
        }}));
        assert_eq!(shortfall(&node, "known", 1000), None);
        assert!(shortfall(&node, "known", 1001).unwrap().0.starts_with("1001 kbit/s are promised"));
        assert!(shortfall(&node, "unknown", 1).unwrap().1.contains("speed of br-b"));
        assert!(shortfall(&node, "", 1).unwrap().0.contains("no physical bridge"));
        node.facts.datapath = Datapath::Netdev;
        assert!(shortfall(&node, "unknown", 1).unwrap().0.contains("userspace"));
    }
}
