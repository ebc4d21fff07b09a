//! `/v2.0/agents`: each node, as the several agents that Neutron would run on it.

use std::sync::Arc;

use deuteron_topology::{Id, Meta, Model, Node, Record, RecordRef, standard_record};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::ApiError;
use crate::presence::{AgentLiveness, Presence};
use crate::resource::{
    self, ADMIN_STATE_UP, Condition, Input, Names, Registry, Result, Scalar, Transaction, Value,
};

type Attribute = resource::Attribute<Agent>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Agent {
    pub id: Id<Agent>,
    pub meta: Meta,
    pub node: Id<Node>,
    #[serde(rename = "duty")]
    pub kind: AgentType,
    pub admin_state_up: bool,
}

/// It converts to its `agent_type` in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
pub(crate) enum AgentType {
    /// Stands for the node as a whole.
    #[strum(serialize = "Open vSwitch agent")]
    Switch,
    /// Only a node that offers to be a gateway has it.
    #[strum(serialize = "L3 agent")]
    Routing,
    #[strum(serialize = "DHCP agent")]
    Dhcp,
    #[strum(serialize = "Metadata agent")]
    Metadata,
}

impl AgentType {
    fn name(self) -> &'static str {
        self.into()
    }

    /// One program does all, but Horizon mixes up the rows of agents that share a host and a binary.
    fn binary(self) -> &'static str {
        match self {
            Self::Switch => "deuteron-openvswitch-agent",
            Self::Routing => "deuteron-l3-agent",
            Self::Dhcp => "deuteron-dhcp-agent",
            Self::Metadata => "deuteron-metadata-agent",
        }
    }
}

impl Agent {
    /// Only the agents that things are scheduled to have one.
    pub fn zone<'m>(&self, model: &'m Model) -> Option<&'m str> {
        let node =
            model.get(self.node).filter(|_| matches!(self.kind, AgentType::Routing | AgentType::Dhcp))?;
        Some(&node.facts.availability_zone)
    }

    pub fn id_of(node: Id<Node>, kind: AgentType) -> Id<Self> {
        match kind {
            AgentType::Switch => Id::new(node.uuid()),
            _ => Id::derived(kind.name(), &node.to_string()),
        }
    }
}

impl Record for Agent {
    standard_record!(132, "agent");

    fn references(&self) -> Vec<RecordRef> {
        vec![self.node.into()]
    }
}

pub(crate) fn register(registry: &mut Registry, presence: &Arc<Presence>) {
    let of_liveness = |name, show: fn(&Agent, Option<AgentLiveness>) -> Value<'static>| {
        let presence = presence.clone();
        Attribute::derived(name, move |agent, _| show(agent, presence.liveness(agent.node)))
    };
    registry.declare_internal::<Node>().deleted(|tx, node| {
        let agents: Vec<_> = tx.model().referrers::<Agent>(node.id).map(|agent| agent.id).collect();
        agents.into_iter().try_for_each(|agent| tx.delete(agent))
    });
    registry
        .extension("agent", "agent", "Each node appears as the agents that Neutron would run on it.")
        .extension("agent_sort_key", "Agents Sort Key", "Agents can be sorted.")
        .declare(Names { path: "agents", singular: "agent", plural: "agents", not_found: "AgentNotFound" })
        .with_description()
        .attributes([
            Attribute::derived("agent_type", |agent, _| agent.kind.name().into()).searchable(Scalar::Text),
            Attribute::derived("binary", |agent, _| agent.kind.binary().into()).searchable(Scalar::Text),
            Attribute::derived("topic", |_, _| "N/A".into()).searchable(Scalar::Text),
            Attribute::derived("availability_zone", |agent, model| agent.zone(model).into())
                .searchable(Scalar::Text),
            Attribute::derived("host", |agent, model| model.get(agent.node).map(Node::host).into())
                .searchable(Scalar::Text)
                .indexed(|host| Some(Node::id_of(host).into())),
            Attribute::stored(ADMIN_STATE_UP, |agent, up| agent.admin_state_up = up)
                .shown(|agent, _| agent.admin_state_up.into())
                .searchable(Scalar::Bool),
            Attribute::derived("created_at", |agent, _| agent_time(agent.meta.created_at)),
            Attribute::derived("configurations", {
                let presence = presence.clone();
                move |agent, model| configurations(agent, model, presence.liveness(agent.node))
            }),
            of_liveness("alive", |_, seen| seen.is_some_and(|seen| seen.is_connected).into())
                .searchable(Scalar::Bool),
            of_liveness("started_at", |agent, seen| {
                agent_time(seen.map_or(agent.meta.created_at, |seen| seen.since))
            }),
            of_liveness("heartbeat_timestamp", |agent, seen| {
                agent_time(seen.map_or(agent.meta.created_at, |seen| seen.last))
            }),
        ])
        .filter("agent_type", of_type)
        .updated(|tx, _, agent| match agent.kind {
            AgentType::Switch => tx.change(agent.node, |node| node.admin_state_up = agent.admin_state_up),
            AgentType::Dhcp | AgentType::Metadata if !agent.admin_state_up => Err(ApiError::bad_request(
                "BadRequest",
                "Each node serves DHCP and metadata to its own guests, and that cannot be disabled.",
            )),
            _ => Ok(()),
        })
        .deleted(|tx, agent| if agent.kind == AgentType::Switch { tx.delete(agent.node) } else { Ok(()) });
}

/// Clients rely on MySQL, under which Neutron ignores case here.
fn of_type(names: &[&str]) -> Result<Condition<Agent>> {
    let names: std::collections::HashSet<_> = names.iter().map(|name| name.to_ascii_lowercase()).collect();
    Ok(Condition::new(move |agent: &Agent, _| names.contains(&agent.kind.name().to_ascii_lowercase())))
}

/// Gives a node that has reported the agents that it should have, including any that were deleted.
pub(crate) fn provide(tx: &mut Transaction, node: Id<Node>) -> Result<()> {
    let is_gateway = tx.get(node)?.facts.gateway;
    for kind in [AgentType::Switch, AgentType::Routing, AgentType::Dhcp, AgentType::Metadata] {
        let id = Agent::id_of(node, kind);
        match (tx.model().get(id).is_some(), is_gateway || kind != AgentType::Routing) {
            (false, true) => {
                let agent = Agent { id, meta: Meta::default(), node, kind, admin_state_up: true };
                tx.insert(agent, &Input::default())?;
            }
            (true, false) => tx.delete(id)?,
            _ => {}
        }
    }
    Ok(())
}

/// Neutron writes the times of agents differently from all others.
fn agent_time(time: Timestamp) -> Value<'static> {
    time.strftime("%F %T").to_string().into()
}

fn configurations<'a>(agent: &'a Agent, model: &'a Model, seen: Option<AgentLiveness>) -> Value<'a> {
    let version = seen.as_ref().map(|seen| &*seen.version);
    Value::json(&match (agent.kind, model.get(agent.node)) {
        (AgentType::Switch, Some(Node { facts, .. })) => json!({
            "tunneling_ip": facts.local_ip,
            "tunnel_types": facts.tunnel_types,
            "bridge_mappings": facts.bridge_mappings,
            "integration_bridge": facts.integration_bridge,
            "datapath_type": facts.datapath,
            "gateway": facts.gateway,
            "version": version.and_then(|version| version.release.as_ref()),
            "protocol_version": version.map(|version| version.protocol.0),
            "features": facts.capabilities.features,
            "programs": facts.capabilities.programs,
            "guaranteed_kbps": facts.capabilities.bandwidths,
            "guaranteed_kpps": facts.capabilities.packet_rates,
            "hypervisor": facts.capabilities.hypervisor,
        }),
        (AgentType::Routing, _) => json!({"agent_mode": "dvr_snat"}),
        _ => json!({}),
    })
}
