//! The HTTP side: routes, middleware, and the way from a path to a resource.

mod admission;
mod bodies;
mod browsers;
mod config;
mod connections;
mod cors;
mod discovery;
mod extensions;
mod forwarded;
mod guarded;
mod idle;
mod impatient;
mod metrics;
mod middleware;
mod pool;
mod route_labels;
mod shares;
mod streaming;
pub(crate) mod traces;
mod versions;

use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::{self, State};
use axum::http::{HeaderMap, Method, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use deuteron_topology::Model;
use percent_encoding::percent_decode_str;

use crate::Config;
use crate::access::Caller;
use crate::cloud::Cloud;
use crate::error::{ApiError, Result};
use crate::resource::{Query, Reply, Request, Step, Transaction, Write, is_same_name};
use crate::trust::{self, Trust};
pub use admission::HttpLimits;
use bodies::Bodies;
pub use config::HttpConfig;
pub(crate) use connections::serve;
pub use cors::Cors;
pub(crate) use guarded::OPERATOR_RULE;
pub use guarded::{GuardedRoutes, Viewer};
pub(crate) use metrics::Requests;
pub(crate) use middleware::Gate;
pub(crate) use shares::Shares;
use shares::{Account, Effort};
pub use traces::TraceExport;

/// A root for the `load-balancer` endpoint alone. Octavia's paths are served without it too.
const OCTAVIA_ROOT: &str = "/load-balancer";
pub(crate) const OCTAVIA_PATHS: [&str; 4] = [
    "/v2.0/lbaas/{*path}",
    "/v2/lbaas/{*path}",
    "/load-balancer/v2.0/lbaas/{*path}",
    "/load-balancer/v2/lbaas/{*path}",
];
pub(crate) const RESOURCE_PATHS: &str = "/v2.0/{*path}";

#[derive(Clone)]
struct Api {
    cloud: Cloud,
    config: Arc<Config>,
    /// Written when it is first asked for: that takes megabytes, and most servers are never asked.
    openapi: Arc<OnceLock<Bytes>>,
    bodies: Bodies,
    gate: Arc<Gate>,
    catalogues: Arc<versions::Catalogues>,
}

pub(crate) fn routes(
    cloud: Cloud,
    config: Arc<Config>,
    gate: Arc<Gate>,
    guarded: GuardedRoutes,
    for_agents: Router,
    monitoring: Router,
    trust: Arc<Trust>,
) -> Router {
    let for_agents = for_agents.route_layer(from_fn_with_state(config.clone(), middleware::admit_agent));
    let guarded = guarded.with(guarded::OPERATOR_RULE, crate::import::routes(cloud.clone()));
    let guarded = guarded.with(guarded::OPERATOR_RULE, trust::for_operators(trust.clone()));
    let api = Api {
        cloud,
        config: config.clone(),
        openapi: Arc::default(),
        bodies: Bodies::new(config.http.limits.patience),
        gate: gate.clone(),
        catalogues: Arc::default(),
    };
    let public = guarded.public.clone();
    let mut routes = OCTAVIA_PATHS
        .into_iter()
        .fold(Router::new(), |routes, path| routes.route(path, any(dispatch_to_octavia)))
        .route("/v2.0", get(discovery::collections))
        .route("/v2.0/", get(discovery::collections))
        .route(RESOURCE_PATHS, any(dispatch))
        .with_state(api.clone())
        .nest("/deuteron/v1", guarded.into_router(&api))
        .route_layer(from_fn_with_state(gate.clone(), middleware::identify))
        .route_layer(from_fn_with_state(config.clone(), browsers::keep_out_other_pages))
        .nest("/deuteron/v1", for_agents.merge(trust::for_anyone(trust, config.openflow)))
        .merge(public)
        .route("/v2.0/openapi.json", get(discovery::openapi).with_state(api.clone()))
        .route("/healthcheck", get(discovery::health).with_state(api.clone()))
        .route(OCTAVIA_ROOT, get(versions::of_octavia).with_state(api.clone()))
        .route(&format!("{OCTAVIA_ROOT}/"), get(versions::of_octavia).with_state(api.clone()))
        .route("/", get(versions::of_root).with_state(api))
        .merge(monitoring)
        .fallback(async || ApiError::no_such_path())
        .method_not_allowed_fallback(async || ApiError::wrong_method());
    if let Some(cors) = config.http.cors.clone() {
        routes = routes.layer(from_fn_with_state(Arc::new(cors), cors::apply));
    }
    routes.layer(from_fn_with_state((config, gate), middleware::observe))
}

async fn dispatch_to_octavia(
    api: State<Api>,
    caller: Extension<Caller>,
    account: Extension<Account>,
    request: extract::Request,
) -> Result<Response> {
    dispatch(api, caller, account, request).await.map_err(ApiError::for_octavia)
}

async fn dispatch(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(account): Extension<Account>,
    request: extract::Request,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let (body, _room) = api.bodies.read(body, &account).await?;
    let root = if parts.uri.path().starts_with(OCTAVIA_ROOT) { OCTAVIA_ROOT } else { "" };
    let request = Request {
        method: parts.method,
        query: Query::parse(parts.uri.query().unwrap_or_default()),
        if_match: parts
            .headers
            .get(header::IF_MATCH)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into()),
        body,
        caller: caller.clone(),
        base_url: api.base_url(&parts.headers) + root,
        max_limit: api.config.pagination_max_limit,
        registry: api.cloud.registry.clone(),
    };
    let path = resource_path(parts.uri.path()).ok_or_else(ApiError::no_such_path)?;
    let request = Arc::new(request);

    if request.method == Method::GET {
        api.cloud.cluster.catch_up().await?;
    }
    let step = match api.resolve(&request, path, &account).await {
        // A write catches up under the lock. Whatever is answered without one must do so here.
        Ok(Step::Done(_)) | Err(_) if request.method != Method::GET => {
            api.cloud.cluster.catch_up().await?;
            api.resolve(&request, path, &account).await?
        }
        step => step?,
    };
    let reply = match step {
        Step::Done(reply) => reply,
        Step::Later(reply) => account.wait_for(reply).await?,
        Step::Write(write) => {
            let (account, held) = (account.clone(), account.bytes());
            let mut write = repeatable(write, request.clone(), path.into());
            // Inside the write, so that nothing is stored if there is no room for the answer.
            let write = move |tx: &mut Transaction| {
                let reply = write(tx)?;
                account.set(held + reply.body.len()).map(|()| reply)
            };
            traces::step("write to the database", api.cloud.write_repeatable(caller, write)).await?
        }
    };
    drop(request);
    streaming::respond(reply, account, &api.cloud.store).await
}

/// A write that must run again is made anew from its request.
fn repeatable(
    first: Write,
    request: Arc<Request>,
    path: String,
) -> impl FnMut(&mut Transaction) -> Result<Reply> {
    let mut first = Some(Step::Write(first));
    move |tx: &mut Transaction| match first.take().map_or_else(|| resolve(&request, &path, tx.model()), Ok)? {
        Step::Write(write) => write(tx),
        Step::Done(reply) => Ok(reply),
        _ => Err(ApiError::unavailable("What the request needs has changed meanwhile. Try again.")),
    }
}

impl Api {
    /// What may take long must not hold up the other tasks on this thread.
    async fn resolve(&self, request: &Arc<Request>, path: &str, account: &Account) -> Result<Step> {
        let effort = match request.method {
            Method::GET => (!self.is_collection_or_record(path)).then_some(Effort::Brief),
            _ => bodies::effort_to_parse(&request.body),
        };
        let work = {
            let (request, path) = (request.clone(), path.to_owned());
            let (account, store) = (account.clone(), self.cloud.store.clone());
            move || {
                let before = account.bytes();
                if account.is_limited() && request.method != Method::GET {
                    account.add(bodies::parsed_size(&request.body)?)?;
                }
                let step = resolve(&request, &path, &store.snapshot());
                // Only a write keeps what was parsed.
                if !matches!(step, Ok(Step::Write(_))) {
                    account.set(before)?;
                }
                step
            }
        };
        match effort {
            Some(effort) => account.run(effort, work).await,
            None => work(),
        }
    }

    /// One record is quick to show, and a collection's list is only begun until it is sent.
    fn is_collection_or_record(&self, path: &str) -> bool {
        let segments: Vec<_> = path.split('/').collect();
        self.cloud.registry.endpoints().any(|endpoint| {
            let pattern = endpoint.names().path;
            within(&segments, pattern).is_some() && segments.len() <= pattern.split('/').count() + 1
        })
    }

    fn base_url(&self, headers: &HeaderMap) -> String {
        self.config.link_prefix.clone().unwrap_or_else(|| forwarded::base_url(&self.config.http, headers))
    }
}

/// What follows the root and the version, without the endings that clients may add.
pub(crate) fn resource_path(path: &str) -> Option<&str> {
    let path = path.strip_prefix(OCTAVIA_ROOT).unwrap_or(path);
    let path = path.strip_prefix("/v2.0/").or_else(|| path.strip_prefix("/v2/"))?.trim_end_matches('/');
    Some(path.strip_suffix(".json").unwrap_or(path))
}

pub(crate) fn resolve(request: &Request, path: &str, model: &Model) -> Result<Step> {
    let registry = &request.registry;
    if let Some(rest) = below(path, "extensions") {
        return extensions::answer(registry, &request.method, &rest).map(Step::Done);
    }
    let segments = segments(path).ok_or_else(ApiError::no_such_path)?;
    let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
    let prefixed = |prefix: &&str| follow(request, &[&[*prefix], &segments[..]].concat(), model);
    follow(request, &segments, model)
        .or_else(|| registry.optional_prefixes.iter().find_map(prefixed))
        .unwrap_or_else(|| Err(ApiError::no_such_path()))
}

/// Nothing if no route or collection has this path.
fn follow(request: &Request, segments: &[&str], model: &Model) -> Option<Result<Step>> {
    let registry = &request.registry;
    let fitting = registry.endpoints().filter_map(|it| Some((it, within(segments, it.names().path)?)));
    let collection = fitting.max_by_key(|(endpoint, _)| endpoint.names().path.len());
    // A route may add one method to a collection's own path.
    let is_own_path = collection
        .as_ref()
        .is_some_and(|(endpoint, _)| endpoint.names().path.split('/').count() == segments.len());
    registry
        .follow_route(request, segments, model, is_own_path)
        .or_else(|| collection.map(|(endpoint, rest)| endpoint.handle(request, &rest, model)))
}

/// The segments that stand for a `*` of `pattern` or follow it, if `path` starts with that.
fn within<'a>(path: &[&'a str], pattern: &str) -> Option<Vec<&'a str>> {
    let (mut rest, mut found) = (path.iter().copied(), Vec::new());
    for wanted in pattern.split('/') {
        let segment = rest.next().filter(|&segment| wanted == "*" || is_same_name(wanted, segment))?;
        found.extend((wanted == "*").then_some(segment));
    }
    found.extend(rest);
    Some(found)
}

/// The decoded segments of `path` that follow `collection`, if it starts with that.
fn below(path: &str, collection: &str) -> Option<Vec<String>> {
    match path.strip_prefix(collection)? {
        "" => Some(Vec::new()),
        rest => segments(rest.strip_prefix('/')?),
    }
}

fn segments(path: &str) -> Option<Vec<String>> {
    path.split('/').map(|segment| percent_decode_str(segment).decode_utf8().ok().map(String::from)).collect()
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        if self.body.is_empty() {
            return self.status.into_response();
        }
        (self.status, [(header::CONTENT_TYPE, "application/json")], self.body).into_response()
    }
}
