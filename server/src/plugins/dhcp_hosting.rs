//! Which DHCP agents list which networks. Each node serves its own guests whatever these lists
//! say, so that a script which empties a network node cuts no guest off.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Kind, KindInfo, Model, Network, Record, Subnet};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::zones;
use crate::plugins::agents::{Agent, Duty};
use crate::resource::parse::{self, Object};
use crate::resource::{Registry, Reply, Request, Result, Step};
use crate::{ApiError, Config};

/// The agents that an admin has put a network on, or taken it off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Choice {
    id: Id<Choice>,
    is_on: BTreeMap<Id<Agent>, bool>,
}

impl Choice {
    fn id_of(network: Id<Network>) -> Id<Self> {
        Id::new(network.uuid())
    }
}

impl Record for Choice {
    const KIND: Kind = &KindInfo::of::<Self>(170, "dhcp_choice");

    fn id(&self) -> Id<Self> {
        self.id
    }
}

#[derive(Clone)]
struct Hosting {
    default_zones: Arc<[String]>,
}

type Handler = fn(&Hosting, &Request, &[&str], &Model) -> Result<Step>;

pub(super) fn register(registry: &mut Registry, config: &Config) {
    let hosting = Hosting { default_zones: config.default_availability_zones.as_slice().into() };
    let routes: [(_, _, Handler); 4] = [
        (Method::GET, "networks/*/dhcp-agents", Hosting::list_agents),
        (Method::GET, "agents/*/dhcp-networks", Hosting::list_networks),
        (Method::POST, "agents/*/dhcp-networks", Hosting::add),
        (Method::DELETE, "agents/*/dhcp-networks/*", Hosting::remove),
    ];
    for (method, pattern, handler) in routes {
        let hosting = hosting.clone();
        registry
            .route(method, pattern, move |request, named, model| handler(&hosting, request, named, model));
    }
    registry.store::<Choice>();
    registry
        .extension(
            "dhcp_agent_scheduler",
            "DHCP Agent Scheduler",
            "Admins see and choose the DHCP agents that list a network.",
        )
        .extend::<Network>()
        .deleted(|tx, network| {
            tx.remove(Choice::id_of(network.id));
            Ok(())
        });
}

impl Hosting {
    fn hosts(&self, model: &Model, agent: &Agent, network: &Network) -> bool {
        let chosen = model.get(Choice::id_of(network.id)).and_then(|choice| choice.is_on.get(&agent.id));
        let by_itself = || {
            agent.zone(model).is_some_and(|zone| zones::admit(&network.zone_hints, &self.default_zones, zone))
                && model.referrers::<Subnet>(network.id).any(|subnet| subnet.enable_dhcp)
        };
        agent.duty == Duty::Dhcp && chosen.copied().unwrap_or_else(by_itself)
    }

    fn list_agents(&self, request: &Request, named: &[&str], model: &Model) -> Result<Step> {
        request.enforce("get_dhcp-agents", "")?;
        let network = request.record(model, named[0])?;
        request.answer_records(
            model,
            model.all::<Agent>().filter(|agent| self.hosts(model, agent, network)).collect(),
        )
    }

    fn list_networks(&self, request: &Request, named: &[&str], model: &Model) -> Result<Step> {
        request.enforce("get_dhcp-networks", "")?;
        let agent = request.record(model, named[0])?;
        request.answer_records(
            model,
            model.all::<Network>().filter(|network| self.hosts(model, agent, network)).collect(),
        )
    }

    fn add(&self, request: &Request, named: &[&str], model: &Model) -> Result<Step> {
        request.enforce("create_dhcp-network", "")?;
        let agent = dhcp_agent(request, model, named[0])?;
        let network = Object::new(&request.json()?, &["network_id"])?.required("network_id", parse::id)?;
        self.choose(agent, network, true)
    }

    fn remove(&self, request: &Request, named: &[&str], model: &Model) -> Result<Step> {
        request.enforce("delete_dhcp-network", "")?;
        let agent = dhcp_agent(request, model, named[0])?;
        self.choose(agent, request.record::<Network>(model, named[1])?.id, false)
    }

    fn choose(&self, agent: Id<Agent>, network: Id<Network>, is_on: bool) -> Result<Step> {
        let hosting = self.clone();
        Step::write(move |tx| {
            if hosting.hosts(tx.model(), tx.get(agent)?, tx.find(network)?) == is_on {
                let (kind, state) = match is_on {
                    true => ("NetworkHostedByDHCPAgent", "already"),
                    false => ("NetworkNotHostedByDhcpAgent", "not"),
                };
                return Err(ApiError::conflict(
                    kind,
                    format_args!("Network {network} is {state} on agent {agent}."),
                ));
            }
            let id = Choice::id_of(network);
            let mut choice = tx.model().get(id).cloned().unwrap_or(Choice { id, is_on: BTreeMap::new() });
            choice.is_on.retain(|&agent, _| tx.model().get(agent).is_some());
            choice.is_on.insert(agent, is_on);
            tx.put(choice)?;
            let event = if is_on { "dhcp_agent.network.add" } else { "dhcp_agent.network.remove" };
            tx.notify(event, || json!({"agent": {"id": agent, "network_id": network}}))?;
            Ok(match is_on {
                true => Reply::json(StatusCode::CREATED, &serde_json::Value::Null),
                false => Reply::empty(StatusCode::NO_CONTENT),
            })
        })
    }
}

fn dhcp_agent(request: &Request, model: &Model, id: &str) -> Result<Id<Agent>> {
    match request.record::<Agent>(model, id)? {
        agent if agent.duty == Duty::Dhcp => Ok(agent.id),
        agent => {
            Err(ApiError::not_found("InvalidDHCPAgent", format_args!("Agent {} is no DHCP agent.", agent.id)))
        }
    }
}
