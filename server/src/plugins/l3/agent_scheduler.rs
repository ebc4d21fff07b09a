//! The L3 agent scheduler API, with which admins list and choose the gateway nodes of routers.

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Model, Node, Router};
use serde_json::json;

use super::manual_scheduling::ManualSchedule;
use super::scheduler::{can_route, can_serve, node_limit};
use crate::ApiError;
use crate::plugins::agents::{Agent, AgentType};
use crate::resource::parse::{self, Object};
use crate::resource::{Registry, Reply, Request, Result, Step, Transaction};

pub(super) fn register(registry: &mut Registry, limit: usize) {
    registry
        .extension(
            "l3_agent_scheduler",
            "L3 Agent Scheduler",
            "Admins see and choose the gateway nodes of routers.",
        )
        .route(Method::GET, "routers/*/l3-agents", list_agents)
        .route(Method::GET, "agents/*/l3-routers", list_routers)
        .route(Method::POST, "agents/*/l3-routers", move |request, named, model| {
            add(request, named, model, limit)
        })
        .route(Method::DELETE, "agents/*/l3-routers/*", remove)
        .extend::<Router>()
        .deleted(|tx, router| {
            tx.remove(Id::<ManualSchedule>::new(router.id.uuid()));
            Ok(())
        });
}

/// A router with no gateway is on the nodes that were chosen for when it gets one.
fn hosts(model: &Model, router: &Router) -> Vec<Id<Node>> {
    match &router.gateway {
        Some(gateway) => gateway.nodes.iter().map(|node_binding| node_binding.node).collect(),
        None => ManualSchedule::of(model, router.id)
            .wanted
            .into_iter()
            .filter(|&node| can_route(model, node))
            .collect(),
    }
}

fn list_agents(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_l3-agents", "")?;
    let router: &Router = request.record(model, named[0])?;
    let is_ha = router.gateway.is_some() && router.options.ha != Some(false);
    let agents = hosts(model, router).into_iter().enumerate().filter_map(|(rank, node)| {
        let state = is_ha.then_some(if rank == 0 { "active" } else { "standby" });
        Some((model.get(Agent::id_of(node, AgentType::Routing))?, state))
    });
    request.answer_records_with(model, ("ha_state", agents.collect()))
}

fn list_routers(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("get_l3-routers", "")?;
    let &Agent { node, kind, .. } = request.record(model, named[0])?;
    let chosen = model.referrers::<ManualSchedule>(node).filter_map(|choice| model.get(choice.router));
    let routers = model.referrers::<Router>(node).chain(chosen.filter(|router| router.gateway.is_none()));
    let is_hosted = |router: &&Router| kind == AgentType::Routing && hosts(model, router).contains(&node);
    request.answer_records(model, routers.filter(is_hosted).collect())
}

fn invalid_agent(agent: Id<Agent>) -> ApiError {
    let message = format_args!("Agent {agent} is not an enabled L3 agent on the router's external network.");
    ApiError::not_found("InvalidL3Agent", message)
}

fn routing_agent(request: &Request, model: &Model, id: &str) -> Result<(Id<Agent>, Id<Node>)> {
    let agent: &Agent = request.record(model, id)?;
    if agent.kind == AgentType::Routing { Ok((agent.id, agent.node)) } else { Err(invalid_agent(agent.id)) }
}

fn add(request: &Request, named: &[&str], model: &Model, limit: usize) -> Result<Step> {
    request.enforce("create_l3-router", "")?;
    let (agent, node) = routing_agent(request, model, named[0])?;
    let id: Id<Router> = Object::new(&request.json()?, &["router_id"])?.required("router_id", parse::id)?;
    Step::write(move |tx| {
        let (model, router) = (tx.model(), tx.find(id)?);
        if !can_serve(model, node, router) {
            return Err(invalid_agent(agent));
        }
        let (mut choice, limit) = (ManualSchedule::of(model, id), node_limit(router, limit));
        choice.wanted.retain(|&node| can_serve(model, node, router));
        choice.wanted.insert(node);
        choice.excluded.remove(&node);
        if choice.wanted.len() > limit {
            let message =
                format_args!("The router was already put on {limit} agents. Take it off one first.");
            return Err(ApiError::conflict("RouterHostedByL3Agent", message));
        }
        apply(tx, choice, agent, "add").map(|()| Reply::json(StatusCode::CREATED, &json!({})))
    })
}

fn remove(request: &Request, named: &[&str], model: &Model) -> Result<Step> {
    request.enforce("delete_l3-router", "")?;
    let (agent, node) = routing_agent(request, model, named[0])?;
    let id = request.record::<Router>(model, named[1])?.id;
    Step::write(move |tx| {
        let mut choice = ManualSchedule::of(tx.model(), id);
        choice.wanted.remove(&node);
        choice.excluded.insert(node);
        apply(tx, choice, agent, "remove").map(|()| Reply::empty(StatusCode::NO_CONTENT))
    })
}

/// Any update of a router schedules it again.
fn apply(tx: &mut Transaction, choice: ManualSchedule, agent: Id<Agent>, verb: &str) -> Result<()> {
    let router = choice.router;
    tx.put(choice)?;
    tx.change(router, |_| {})?;
    tx.notify(&format!("l3_agent.router.{verb}"), || json!({"agent": {"id": agent, "router_id": router}}))
}
