//! The nodes' agents: the WebSocket that they connect to, and `/v2.0/agents`.

mod connection;
mod plan;
mod planner;
mod presence;
mod report;

use std::sync::Arc;

use deuteron_topology::Node;
use jiff::Timestamp;
use serde_json::json;

use crate::plugins::ml2::ADMIN_STATE_UP;
use crate::resource::{self, Names, Registry, Scalar, Value};
pub(crate) use connection::routes;
pub(crate) use presence::Presence;
use presence::Sighting;

type Attribute = resource::Attribute<Node>;

pub(crate) fn register(registry: &mut Registry, presence: &Arc<Presence>) {
    let constant = |name, text: Option<&'static str>| {
        Attribute::derived(name, move |_, _| text.into()).searchable(Scalar::Text)
    };
    let sighted = |name, show: fn(&Node, Option<Sighting>) -> Value<'static>| {
        let presence = presence.clone();
        Attribute::derived(name, move |node, _| show(node, presence.sighting(node.id)))
    };
    let on_delete = presence.clone();
    registry
        .extension("agent", "Each node appears as an agent.")
        .declare(Names { path: "agents", singular: "agent", plural: "agents", not_found: "AgentNotFound" })
        .with_description()
        .attributes([
            constant("agent_type", Some("Open vSwitch agent")),
            constant("binary", Some("deuteron-agent")),
            constant("topic", Some("N/A")),
            constant("availability_zone", None),
            Attribute::derived("host", |node, _| node.host().into()).searchable(Scalar::Text),
            Attribute::stored(ADMIN_STATE_UP, |node, up| node.admin_state_up = up)
                .shown(|node, _| node.admin_state_up.into())
                .searchable(Scalar::Bool),
            Attribute::derived("created_at", |node, _| agent_time(node.meta.created_at)),
            Attribute::derived("configurations", |node, _| configurations(node)),
            sighted("alive", |_, seen| seen.is_some_and(|seen| seen.is_connected).into())
                .searchable(Scalar::Bool),
            sighted("started_at", |node, seen| {
                agent_time(seen.map_or(node.meta.created_at, |seen| seen.since))
            }),
            sighted("heartbeat_timestamp", |node, seen| {
                agent_time(seen.map_or(node.meta.created_at, |seen| seen.last))
            }),
        ])
        .deleted(move |tx, node| {
            let (presence, node) = (on_delete.clone(), node.id);
            tx.after_commit(move || presence.forget(node));
            Ok(())
        });
}

/// Neutron writes the times of agents differently from all others.
fn agent_time(time: Timestamp) -> Value<'static> {
    time.strftime("%F %T").to_string().into()
}

fn configurations(Node { facts, .. }: &Node) -> Value<'static> {
    Value::json(&json!({
        "tunneling_ip": facts.local_ip,
        "tunnel_types": facts.tunnel_types,
        "bridge_mappings": facts.bridge_mappings,
        "integration_bridge": facts.integration_bridge,
        "datapath_type": facts.datapath,
        "gateway": facts.gateway,
    }))
}
