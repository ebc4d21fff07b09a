//! What operators run: nodes, their bridges, and what joins them.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::sketch::Sketch;
use super::{Relation, Status, Vertex};
use deuteron_protocol::{Bridge, NodeReport};
use deuteron_topology::{Id, Model, Node, Port, Record, Router};

pub(super) const KINDS: [&str; 4] = ["node", "bridge", TUNNELS, PHYSNET];
/// Every node tunnels to every other, so one vertex stands for the whole mesh.
const TUNNELS: &str = "tunnels";
const PHYSNET: &str = "physnet";

pub(super) fn draw(sketch: &mut Sketch, reports: &Model) {
    let mut fabrics = BTreeSet::new();
    for node in sketch.records::<Node>() {
        let Node { facts, .. } = node;
        let status = (!node.admin_state_up).then_some(Status::Disabled);
        let summary = format!("{}{}", node.summary(), if facts.gateway { " gateway" } else { "" });
        sketch.add(Vertex { summary: summary.trim().into(), status, ..sketch.outline(node) });
        let integration = bridge(sketch, node, &facts.integration_bridge, "integration");
        sketch.join(integration, Relation::Part, node.id.uuid(), String::new());

        let mut uplinks = Vec::new();
        if facts.local_ip.is_some() && !facts.tunnel_types.is_empty() {
            let id = bridge(sketch, node, tunnel_bridge(node, reports), "tunnels");
            sketch.join(id, Relation::Patch, integration, String::new());
            let types: Vec<_> = facts.tunnel_types.iter().map(|kind| kind.name()).collect();
            uplinks.push((TUNNELS, "overlay", id, types.join(" ")));
        }
        for (physnet, name) in &facts.bridge_mappings {
            let id = bridge(sketch, node, name, physnet);
            sketch.join(id, Relation::Patch, integration, String::new());
            uplinks.push((PHYSNET, physnet, id, String::new()));
        }
        for (kind, name, bridge, label) in uplinks {
            let id = Id::<()>::derived(kind, name).uuid();
            if fabrics.insert(id) {
                sketch.add(Vertex { id, kind: kind.into(), name: name.into(), ..Vertex::default() });
            }
            sketch.join(id, Relation::Uplink, bridge, label);
        }
    }
    place_routers(sketch);
    if sketch.needs_ports {
        place_ports(sketch);
    }
}

fn place_ports(sketch: &mut Sketch) {
    for port in sketch.records::<Port>() {
        let node = port.node().filter(|_| sketch.shows(port, "binding:host_id"));
        if let Some(node) = node.and_then(|node| sketch.model.get(node)) {
            let bridge = bridge_id(node, &node.facts.integration_bridge);
            sketch.join(port.id.uuid(), Relation::Bound, bridge, String::new());
        }
    }
}

fn place_routers(sketch: &mut Sketch) {
    for router in sketch.records::<Router>() {
        for (rank, node_binding) in router.gateway_nodes().iter().enumerate() {
            let label = if rank == 0 { "preferred" } else { "standby" };
            sketch.join(router.id.uuid(), Relation::Scheduled, node_binding.node.uuid(), label.into());
        }
    }
}

fn bridge(sketch: &mut Sketch, node: &Node, name: &str, job: &str) -> Uuid {
    let (id, node) = (bridge_id(node, name), Some(node.host().into()));
    sketch.add(Vertex {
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
