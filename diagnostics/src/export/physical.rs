//! What operators run: nodes, their bridges, and what joins them.

use std::collections::BTreeSet;

use deuteron_protocol::{Bridge, NodeReport};
use deuteron_topology::{Id, Model, Node, Port, Record, Router};
use uuid::Uuid;

use super::builder::GraphBuilder;
use super::{Relation, Status, Vertex};

pub(super) const KINDS: [&str; 4] = ["node", "bridge", TUNNELS, PHYSNET];
/// Every node tunnels to every other, so one vertex stands for the whole mesh.
const TUNNELS: &str = "tunnels";
const PHYSNET: &str = "physnet";

pub(super) fn draw(builder: &mut GraphBuilder, reports: &Model) {
    let mut fabrics = BTreeSet::new();
    for node in builder.records::<Node>() {
        let Node { facts, .. } = node;
        let status = (!node.admin_state_up).then_some(Status::Disabled);
        let summary = format!("{}{}", node.summary(), if facts.gateway { " gateway" } else { "" });
        builder.add(Vertex { summary: summary.trim().into(), status, ..builder.outline(node) });
        let integration = bridge(builder, node, &facts.integration_bridge, "integration");
        builder.join(integration, Relation::Part, node.id.uuid(), String::new());

        let mut uplinks = Vec::new();
        if facts.local_ip.is_some() && !facts.tunnel_types.is_empty() {
            let id = bridge(builder, node, tunnel_bridge(node, reports), "tunnels");
            builder.join(id, Relation::Patch, integration, String::new());
            let types: Vec<_> = facts.tunnel_types.iter().map(|kind| kind.name()).collect();
            uplinks.push((TUNNELS, "overlay", id, types.join(" ")));
        }
        for (physnet, name) in &facts.bridge_mappings {
            let id = bridge(builder, node, name, physnet);
            builder.join(id, Relation::Patch, integration, String::new());
            uplinks.push((PHYSNET, physnet, id, String::new()));
        }
        for (kind, name, bridge, label) in uplinks {
            let id = Id::<()>::derived(kind, name).uuid();
            if fabrics.insert(id) {
                builder.add(Vertex { id, kind: kind.into(), name: name.into(), ..Vertex::default() });
            }
            builder.join(id, Relation::Uplink, bridge, label);
        }
    }
    place_routers(builder);
    if builder.needs_ports {
        place_ports(builder);
    }
}

fn place_ports(builder: &mut GraphBuilder) {
    for port in builder.records::<Port>() {
        let node = port.node().filter(|_| builder.shows(port, "binding:host_id"));
        if let Some(node) = node.and_then(|node| builder.model.get(node)) {
            let bridge = bridge_id(node, &node.facts.integration_bridge);
            builder.join(port.id.uuid(), Relation::Bound, bridge, String::new());
        }
    }
}

fn place_routers(builder: &mut GraphBuilder) {
    for router in builder.records::<Router>() {
        for (rank, node_binding) in router.gateway_nodes().iter().enumerate() {
            let label = if rank == 0 { "preferred" } else { "standby" };
            builder.join(router.id.uuid(), Relation::Scheduled, node_binding.node.uuid(), label.into());
        }
    }
}

fn bridge(builder: &mut GraphBuilder, node: &Node, name: &str, job: &str) -> Uuid {
    let (id, node) = (bridge_id(node, name), Some(node.host().into()));
    builder.add(Vertex {
        id,
        kind: "bridge".into(),
        name: name.into(),
        summary: job.into(),
        node,
        ..Vertex::default()
    });
    id
}

fn bridge_id(node: &Node, name: &str) -> Uuid {
    Uuid::new_v5(&node.id.uuid(), name.as_bytes())
}

/// Its name is not stored, so it is the usual one until the agent has reported.
fn tunnel_bridge<'a>(node: &Node, reports: &'a Model) -> &'a str {
    let mut bridges = reports.get(NodeReport::id_of(node.id)).into_iter().flat_map(|report| &report.bridges);
    bridges.find(|bridge| bridge.role == Bridge::Tunnel).map_or("br-tun", |bridge| &bridge.name)
}
