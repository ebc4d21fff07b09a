//! Availability zones: those of the nodes, and the hints of networks and routers.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::Method;
use deuteron_topology::{Id, Kind, KindInfo, Model, Network, Node, Port, Record, Router};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::plugins::agents::{Agent, AgentType};
use crate::resource::{Attribute, Field, Input, Registry, Request, Result, Step, Transaction, Value, parse};
use crate::{ApiError, Config};

const HINTS: Field<Vec<String>> = Field::new("availability_zone_hints", parse_hints);
/// As in Neutron, for the list written as JSON.
const MAX_HINT_BYTES: usize = 255;

/// Whether each zone has an enabled agent. It saves reading every agent for each network that is shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Zones {
    network: BTreeMap<String, bool>,
    router: BTreeMap<String, bool>,
}

impl Zones {
    const ID: Id<Self> = Id::NIL;

    fn include(&mut self, agent: &Agent, model: &Model) {
        let Some(zone) = agent.zone(model) else { return };
        let of_kind = if agent.kind == AgentType::Dhcp { &mut self.network } else { &mut self.router };
        *of_kind.entry(zone.to_owned()).or_default() |= agent.admin_state_up;
    }

    fn store(self, tx: &mut Transaction) -> Result<()> {
        if tx.model().get(Self::ID) == Some(&self) { Ok(()) } else { tx.put(self) }
    }
}

impl Record for Zones {
    const KIND: Kind = &KindInfo::of::<Self>(171, "availability_zones");

    fn id(&self) -> Id<Self> {
        Self::ID
    }
}

fn parse_hints(json: &Json) -> Result<Vec<String>> {
    if json.to_string().len() > MAX_HINT_BYTES {
        return Err(ApiError::invalid(format_args!("the list can have at most {MAX_HINT_BYTES} bytes.")));
    }
    parse::distinct(json, parse::text)
}

/// Whether something with these hints may be placed in `zone`.
pub(super) fn admit(hints: &[String], defaults: &[String], zone: &str) -> bool {
    let wanted = if hints.is_empty() { defaults } else { hints };
    wanted.is_empty() || wanted.iter().any(|wanted| wanted == zone)
}

pub(super) fn register(registry: &mut Registry, config: &Config) {
    registry.store::<Zones>();
    registry
        .extension("availability_zone", "Availability Zone", "Each node is in an availability zone.")
        .extension(
            "availability_zone_filter",
            "Availability Zone Filter Extension",
            "Zones filter by name, resource and state.",
        )
        .route(Method::GET, "availability_zones", list)
        .extend::<Agent>()
        .created(add)
        .updated(|tx, _, _| refresh(tx))
        .deleted(|tx, _| refresh(tx));
    registry.extend::<Node>().updated(|tx, old, new| {
        if old.facts.availability_zone == new.facts.availability_zone { Ok(()) } else { refresh(tx) }
    });

    let defaults = config.default_availability_zones.clone();
    registry
        .extension(
            "network_availability_zone",
            "Network Availability Zone",
            "A network's hints choose the DHCP agents that list it.",
        )
        .extend::<Network>()
        .attributes([
            Attribute::<Network>::stored(HINTS, |network, hints| network.zone_hints = hints)
                .shown(|network, _| Value::json(&network.zone_hints))
                .create_only(),
            Attribute::derived("availability_zones", move |network, model| {
                of_network(network, model, &defaults)
            }),
        ])
        .before_create(|tx, _, input| check_hints(tx, input, |zones| &zones.network));
    if !config.l3.enabled {
        return;
    }
    registry
        .extension(
            "router_availability_zone",
            "Router Availability Zone",
            "A router's hints choose the zones of its gateways.",
        )
        .extend::<Router>()
        .attributes([
            Attribute::<Router>::stored(HINTS, |router, hints| router.options.zone_hints = hints)
                .shown(|router, _| Value::json(&router.options.zone_hints))
                .create_only(),
            Attribute::derived("availability_zones", of_router),
        ])
        .before_create(|tx, _, input| check_hints(tx, input, |zones| &zones.router));
}

/// Reads no other agent, because all of a cloud's agents can join at once.
fn add(tx: &mut Transaction, agent: &Agent) -> Result<()> {
    let Some(mut zones) = tx.model().get(Zones::ID).cloned() else { return refresh(tx) };
    zones.include(agent, tx.model());
    zones.store(tx)
}

fn refresh(tx: &mut Transaction) -> Result<()> {
    let mut zones = Zones::default();
    tx.model().all().for_each(|agent| zones.include(agent, tx.model()));
    zones.store(tx)
}

fn list(request: &Request, _: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_availability_zone", request.caller.project_id())?;
    request.allow_filters(&["name", "resource", "state"])?;
    let stored = model.get(Zones::ID).into_iter();
    let mut rows = Vec::new();
    for (resource, zones) in stored.flat_map(|zones| [("network", &zones.network), ("router", &zones.router)])
    {
        for (name, &is_up) in zones {
            let state = if is_up { "available" } else { "unavailable" };
            let row = [("name", name.as_str()), ("resource", resource), ("state", state)];
            if row.iter().all(|&(key, value)| request.admits(key, value)) {
                rows.push(row.map(|(key, value)| (key, value.into())).into());
            }
        }
    }
    request.answer_rows("availability_zones", rows.into_iter())
}

fn check_hints(tx: &Transaction, input: &Input, pick: fn(&Zones) -> &BTreeMap<String, bool>) -> Result<()> {
    let zones = tx.model().get(Zones::ID);
    // An import comes ahead of the nodes.
    let is_known = |hint: &String| tx.is_importing() || zones.is_some_and(|it| pick(it).contains_key(hint));
    match input.get(HINTS).into_iter().flatten().find(|hint| !is_known(hint)) {
        Some(hint) => {
            let message = format_args!("No agent of that kind is in the availability zone '{hint}'.");
            Err(ApiError::not_found("AvailabilityZoneNotFound", message))
        }
        None => Ok(()),
    }
}

fn of_network(network: &Network, model: &Model, defaults: &[String]) -> Value<'static> {
    let has_dhcp = model.referrers::<Port>(Network::dhcp_ports(network.id)).next().is_some();
    let all = model.get(Zones::ID).filter(|_| has_dhcp).into_iter().flat_map(|zones| zones.network.keys());
    Value::json(&all.filter(|zone| admit(&network.zone_hints, defaults, zone)).collect::<Vec<_>>())
}

fn of_router<'a>(router: &'a Router, model: &'a Model) -> Value<'a> {
    let nodes = router.gateway_nodes().iter().filter_map(|node_binding| model.get(node_binding.node));
    Value::json(&nodes.map(|node| &node.facts.availability_zone).collect::<BTreeSet<_>>())
}
