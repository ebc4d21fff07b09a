//! The rest of Octavia's API: providers, quotas and failover.

use axum::http::{Method, StatusCode};
use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::{Appliance, Model};
use serde_json::{Value as Json, json};

use super::invalid;
use crate::plugins::appliances;
use crate::plugins::quotas::Limits;
use crate::resource::{Registry, Reply, Result, Step, parse};

/// All providers behave the same. Octavia's names are accepted for clients that ask for them.
pub(super) const PROVIDERS: [&str; 4] = ["deuteron", "amphora", "octavia", "ovn"];

/// Octavia's name of each quota, and ours.
const QUOTAS: [(&str, &str); 7] = [
    ("load_balancer", "loadbalancer"),
    ("listener", "listener"),
    ("pool", "pool"),
    ("member", "member"),
    ("health_monitor", "healthmonitor"),
    ("l7policy", "l7policy"),
    ("l7rule", "l7rule"),
];

pub(super) fn parse_provider(json: &Json) -> Result<String> {
    let name = parse::nullable(json, |json| {
        parse::text_like(json, "a provider of the list", |it| PROVIDERS.contains(&it))
    })?;
    Ok(name.unwrap_or_else(|| PROVIDERS[0].into()))
}

pub(super) fn register(registry: &mut Registry, limits: Limits) {
    registry
        .route(Method::GET, "lbaas/providers", |request, _, _| {
            let row = |name: &'static str| {
                vec![
                    ("name", name.into()),
                    ("description", "TCP and UDP in the flows, and HTTP in HAProxy".into()),
                ]
            };
            request.answer_rows("providers", PROVIDERS.into_iter().map(row))
        })
        .route(Method::GET, "lbaas/flavors", |_, _, _| Step::ok(&json!({"flavors": []})))
        .route(Method::GET, "lbaas/availabilityzones", |_, _, _| Step::ok(&json!({"availability_zones": []})))
        .route(Method::PUT, "lbaas/loadbalancers/*/failover", |request, named, model| {
            let balancer: &LoadBalancer = request.record(model, named[0])?;
            request.enforce("failover_loadbalancer", &balancer.meta.project_id)?;
            let id = Appliance::id_of(balancer.id);
            Step::write(move |tx| {
                let Some(appliance) = tx.model().get(id) else {
                    return invalid("It is on every node, and cannot move.");
                };
                let (candidates, own) = (appliance.candidates(tx.model()), appliance.node(tx.model()));
                let Some(other) = candidates.into_iter().find(|&node| Some(node) != own) else {
                    return invalid("No other gateway node can run its HAProxy.");
                };
                appliances::relocate(tx, id, other).map(|()| Reply::empty(StatusCode::ACCEPTED))
            })
        });
    quota_routes(registry, limits);
}

fn quota_routes(registry: &mut Registry, limits: Limits) {
    let shown = move |model: &Model, project: &str| -> Json {
        QUOTAS.iter().map(|&(shown, name)| (shown, limits.of(model, project, name))).collect()
    };
    let (listed, updated) = (shown.clone(), shown.clone());
    registry
        .route(Method::GET, "lbaas/quotas", move |request, _, model| {
            request.enforce("get_quota", "")?;
            let names = QUOTAS.map(|(_, name)| name);
            let projects =
                Limits::projects(model, &names).filter(|project| request.admits("project_id", project));
            let quota = |project| {
                let mut quota = listed(model, project);
                quota["project_id"] = project.into();
                quota
            };
            Step::ok(&json!({"quotas": Vec::from_iter(projects.map(quota))}))
        })
        .route(Method::GET, "lbaas/quotas/*", move |request, named, model| {
            let project = if named[0] == "defaults" { "" } else { named[0] };
            if !["", request.caller.project_id()].contains(&project) {
                request.enforce("get_quota", project)?;
            }
            Step::ok(&json!({"quota": shown(model, project)}))
        })
        .route(Method::PUT, "lbaas/quotas/*", move |request, named, _| {
            let (project, body, shown) = (parse::text(&named[0].into())?, request.json()?, updated.clone());
            request.enforce("update_quota", &project)?;
            let keys: Vec<_> = QUOTAS.into_iter().flat_map(<[&str; 2]>::from).collect();
            let (sent, mut changes) = (parse::Object::new(&body["quota"], &keys)?, Vec::new());
            for (key, name) in QUOTAS.into_iter().flat_map(|(shown, name)| [(shown, name), (name, name)]) {
                let limit = sent
                    .optional(key, |json| parse::nullable(json, |json| parse::within(json, -1..=i32::MAX)))?;
                changes.extend(limit.map(|limit| (name, limit)));
            }
            Step::write(move |tx| {
                Limits::set(tx, &project, changes)?;
                Ok(Reply::json(StatusCode::ACCEPTED, &json!({"quota": shown(tx.model(), &project)})))
            })
        })
        .route(Method::DELETE, "lbaas/quotas/*", |request, named, _| {
            let project = named[0].to_owned();
            request.enforce("delete_quota", &project)?;
            let defaults = QUOTAS.map(|(_, name)| (name, None)).into();
            Step::write(move |tx| {
                Limits::set(tx, &project, defaults).map(|()| Reply::empty(StatusCode::ACCEPTED))
            })
        });
}
