//! The DHCP agent scheduler API. Each node serves its own guests whatever is scheduled here, so a script that
//! evacuates a network node disconnects no guest.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Kind, KindInfo, Model, Network, Record, Subnet};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::availability_zones;
use crate::plugins::agents::{Agent, AgentType};
use crate::resource::parse::{self, Object};
use crate::resource::{Registry, Reply, Request, Result, Step};
use crate::{ApiError, Config};

/// The agents that an admin has put a network on, or taken it off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ManualSchedule {
    id: Id<ManualSchedule>,
    is_on: BTreeMap<Id<Agent>, bool>,
}

impl ManualSchedule {
    fn id_of(network: Id<Network>) -> Id<Self> {
        Id::new(network.uuid())
    }
}

impl Record for ManualSchedule {
    const KIND: Kind = &KindInfo::of::<Self>(170, "dhcp_choice");

    fn id(&self) -> Id<Self> {
        self.id
    }
}

#[derive(Clone)]
struct Scheduler {
    default_zones: Arc<[String]>,
}

type Handler = fn(&Scheduler, &Request, &[&str], &Model) -> Result<Step>;

pub(super) fn register(registry: &mut Registry, config: &Config) {
    let scheduler = Scheduler { default_zones: config.default_availability_zones.as_slice().into() };
    let routes: [(_, _, Handler); 4] = [
        (Method::GET, "networks/*/dhcp-agents", Scheduler::list_agents),
        (Method::GET, "agents/*/dhcp-networks", Scheduler::list_networks),
        (Method::POST, "agents/*/dhcp-networks", Scheduler::add),
        (Method::DELETE, "agents/*/dhcp-networks/*", Scheduler::remove),
    ];
    for (method, pattern, handler) in routes {
        let scheduler = scheduler.clone();
        registry
            .route(method, pattern, move |request, named, model| handler(&scheduler, request, named, model));
    }
    registry.store::<ManualSchedule>();
    registry
        .extension(
            "dhcp_agent_scheduler",
            "DHCP Agent Scheduler",
            "Admins see and choose the DHCP agents that list a network.",
        )
        .extend::<Network>()
        .deleted(|tx, network| {
            tx.remove(ManualSchedule::id_of(network.id));
            Ok(())
        });
}

impl Scheduler {
    fn hosts(&self, model: &Model, agent: &Agent, network: &Network) -> bool {
        let chosen =
            model.get(ManualSchedule::id_of(network.id)).and_then(|schedule| schedule.is_on.get(&agent.id));
        let by_default = || {
            agent
                .zone(model)
                .is_some_and(|zone| availability_zones::admit(&network.zone_hints, &self.default_zones, zone))
                && model.referrers::<Subnet>(network.id).any(|subnet| subnet.enable_dhcp)
        };
        agent.kind == AgentType::Dhcp && chosen.copied().unwrap_or_else(by_default)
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
        let scheduler = self.clone();
        Step::write(move |tx| {
            if scheduler.hosts(tx.model(), tx.get(agent)?, tx.find(network)?) == is_on {
                let (kind, state) = match is_on {
                    true => ("NetworkHostedByDHCPAgent", "already"),
                    false => ("NetworkNotHostedByDhcpAgent", "not"),
                };
                return Err(ApiError::conflict(
                    kind,
                    format_args!("Network {network} is {state} on agent {agent}."),
                ));
            }
            let id = ManualSchedule::id_of(network);
            let mut schedule =
                tx.model().get(id).cloned().unwrap_or(ManualSchedule { id, is_on: BTreeMap::new() });
            schedule.is_on.retain(|&agent, _| tx.model().get(agent).is_some());
            schedule.is_on.insert(agent, is_on);
            tx.put(schedule)?;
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
        agent if agent.kind == AgentType::Dhcp => Ok(agent.id),
        agent => {
            Err(ApiError::not_found("InvalidDHCPAgent", format_args!("Agent {} is no DHCP agent.", agent.id)))
        }
    }
}
