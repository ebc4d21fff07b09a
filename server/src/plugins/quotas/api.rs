//! The paths under `/v2.0/quotas`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{Method, StatusCode};
use deuteron_topology::Model;
use serde_json::{Value as Json, json};

use super::{Counted, Limits, ProjectQuota, UNLIMITED, fits, used};
use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{self, Registry, Reply, Request, Result, Step, Transaction};

#[derive(Clone)]
struct Quotas {
    limits: Limits,
    counted: Arc<Counted>,
}

/// Gets the project that the path names, or else the caller's.
type Handler = fn(&Quotas, &Request, String, &Model) -> Result<Step>;

pub(super) fn register(registry: &mut Registry, limits: Limits, counted: Counted) {
    registry
        .notify_for_route("quotas", "quota")
        .extension("quotas", "Quota management support", "Each project has a limit on each resource.")
        .extension(
            "quota_details",
            "Quota details management support",
            "Quotas show how much of them is used.",
        )
        .extension("quota-check-limit", "Quota engine limit check", "A quota below what is used is refused.")
        .extension(
            "quota-check-limit-default",
            "Quota engine limit check by default",
            "Only force sets a quota below what is used.",
        );
    let routes: [(Method, &str, Handler); 8] = [
        (Method::GET, "quotas", Quotas::list),
        (Method::GET, "quotas/tenant", |_, _, own, _| Step::ok(&json!({"tenant": {"tenant_id": own}}))),
        (Method::GET, "quotas/project", |_, _, own, _| Step::ok(&json!({"project": {"project_id": own}}))),
        (Method::GET, "quotas/*", |quotas, _, project, model| {
            Step::ok(&json!({"quota": quotas.limits_of(model, &project)}))
        }),
        (Method::GET, "quotas/*/default", |quotas, _, _, _| Step::ok(&json!({"quota": quotas.limits.0.0}))),
        (Method::GET, "quotas/*/details", Quotas::details),
        (Method::PUT, "quotas/*", Quotas::update),
        (Method::DELETE, "quotas/*", Quotas::reset),
    ];
    let quotas = Quotas { limits, counted: Arc::new(counted) };
    let on_import = quotas.clone();
    registry.import_list("quotas", move |tx, quota| on_import.import(tx, quota));
    for (method, pattern, handler) in routes {
        let quotas = quotas.clone();
        registry.route(method, pattern, move |request, named, model| {
            let project = named.first().copied().unwrap_or(request.caller.project_id());
            let project = parse::text(&project.into())?;
            if project != request.caller.project_id() {
                request.enforce("get_quota", &project)?;
            }
            handler(&quotas, request, project, model)
        });
    }
}

impl Quotas {
    fn each(&self, show: impl Fn(&str) -> Json) -> Json {
        self.limits.names().map(|name| (name, show(name))).collect()
    }

    fn limits_of(&self, model: &Model, project: &str) -> Json {
        self.each(|name| self.limits.of(model, project, name).into())
    }

    fn list(&self, request: &Request, _: String, model: &Model) -> Result<Step> {
        request.enforce("get_quota", "")?;
        let show = |ProjectQuota { project_id, .. }: &ProjectQuota| {
            let mut quota = self.limits_of(model, project_id);
            (quota["project_id"], quota["tenant_id"]) = (json!(project_id), json!(project_id));
            quota
        };
        Step::ok(&json!({"quotas": model.all().map(show).collect::<Vec<_>>()}))
    }

    fn details(&self, _: &Request, project: String, model: &Model) -> Result<Step> {
        let detail = |name: &str| {
            let (limit, used) =
                (self.limits.of(model, &project, name), used(&self.counted, model, &project, name));
            json!({"limit": limit, "used": used, "reserved": 0})
        };
        Step::ok(&json!({"quota": self.each(detail)}))
    }

    fn update(&self, request: &Request, project: String, _: &Model) -> Result<Step> {
        request.enforce("update_quota", &project)?;
        let (wanted, force) =
            Object::new(&request.json()?, &["quota"])?.required("quota", |json| self.parse(json))?;
        let quotas = self.clone();
        Step::write(move |tx| {
            for (name, &limit) in &wanted {
                let used = used(&quotas.counted, tx.model(), &project, name);
                if !force && !fits(used, limit) {
                    return Err(ApiError::malformed(format_args!(
                        "The project uses {used} of {name}, which is over {limit}. Give force to set it anyway."
                    )));
                }
            }
            Limits::set(tx, &project, wanted.iter().map(|(name, &limit)| (&**name, Some(limit))).collect())?;
            Ok(Reply::json(StatusCode::OK, &json!({"quota": quotas.limits_of(tx.model(), &project)})))
        })
    }

    /// The limits, and whether to force them. `check_limit` asks for what is done anyway.
    fn parse(&self, json: &Json) -> Result<(BTreeMap<String, i32>, bool)> {
        let keys: Vec<_> = self.limits.names().chain(["force", "check_limit"]).collect();
        let (body, mut wanted) = (Object::new(json, &keys)?, BTreeMap::new());
        for name in self.limits.names() {
            let limit = body.optional(name, |json| parse::within(json, UNLIMITED..=i32::MAX));
            wanted.extend(limit.map_err(|error| error.about(name))?.map(|limit| (name.to_owned(), limit)));
        }
        Ok((wanted, body.optional("force", parse::boolean)?.unwrap_or(false)))
    }

    fn import(&self, tx: &mut Transaction, quota: &resource::Object) -> Result<Vec<String>> {
        let mut quota = quota.clone();
        let project = quota.remove("project_id").or(quota.remove("tenant_id"));
        let project_id = parse::text(&project.unwrap_or_default())?;
        let (known, unknown): (resource::Object, resource::Object) =
            quota.into_iter().partition(|(key, _)| self.limits.names().any(|name| name == key));
        tx.put(ProjectQuota { project_id, limits: self.parse(&known.into())?.0 })?;
        Ok(unknown.into_iter().filter(|(_, limit)| *limit != UNLIMITED).map(|(name, _)| name).collect())
    }

    fn reset(&self, request: &Request, project: String, _: &Model) -> Result<Step> {
        request.enforce("delete_quota", &project)?;
        Step::write(move |tx| {
            if tx.model().get(ProjectQuota::id_of(&project)).is_none() {
                let message = format_args!("Project {project} has no quotas of its own.");
                return Err(ApiError::not_found("TenantQuotaNotFound", message));
            }
            tx.remove(ProjectQuota::id_of(&project));
            Ok(Reply::empty(StatusCode::NO_CONTENT))
        })
    }
}
