//! The HTTP side: routes, middleware, and the way from a path to a resource.

mod admission;
mod bodies;
mod browsers;
mod connections;
mod cors;
mod discovery;
mod dispatch;
mod extensions;
mod forwarded;
mod guarded;
mod idle;
mod impatient;
mod metrics;
mod middleware;
mod paths;
mod pool;
mod route_labels;
mod routing;
mod shares;
mod streaming;
pub(crate) mod traces;
mod versions;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get};

use crate::Config;
use crate::cloud::Cloud;
use crate::error::ApiError;
use bodies::Bodies;
pub(crate) use connections::serve;
use dispatch::dispatch;
pub(crate) use guarded::OPERATOR_RULE;
pub use guarded::{GuardedRoutes, Viewer};
pub(crate) use middleware::Gate;
pub(crate) use paths::{MountedApi, SecondaryApi};
#[cfg(any(test, fuzzing))]
pub(crate) use routing::resolve;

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
    for_enrolment: Router,
) -> Router {
    let for_agents = for_agents.route_layer(from_fn_with_state(config.clone(), middleware::admit_agent));
    let api = Api {
        cloud,
        config: config.clone(),
        openapi: Arc::default(),
        bodies: Bodies::new(config.http.limits.patience),
        gate: gate.clone(),
        catalogues: Arc::default(),
    };
    let public = guarded.public.clone();
    let (mut secondary, mut version_documents) = (Router::new(), Router::new());
    for mounted in &gate.paths.0 {
        let members = Some(mounted.api.error_members);
        let handler = move |api, caller, account, request| async move {
            dispatch(api, caller, account, request).await.map_err(|error| error.with_members(members))
        };
        secondary = mounted.patterns.iter().fold(secondary, |routes, it| routes.route(it, any(handler)));
        version_documents = version_documents.merge(versions::routes(mounted));
    }
    let mut routes = secondary
        .route("/v2.0", get(discovery::collections))
        .route("/v2.0/", get(discovery::collections))
        .route(paths::RESOURCE_PATHS, any(dispatch))
        .with_state(api.clone())
        .nest("/deuteron/v1", guarded.into_router(&api))
        .route_layer(from_fn_with_state(gate.clone(), middleware::identify))
        .route_layer(from_fn_with_state(config.clone(), browsers::keep_out_other_pages))
        .nest("/deuteron/v1", for_agents.merge(for_enrolment))
        .merge(public)
        .route("/v2.0/openapi.json", get(discovery::openapi).with_state(api.clone()))
        .route("/healthcheck", get(discovery::health).with_state(api.clone()))
        .merge(version_documents.route("/", get(versions::of_root)).with_state(api))
        .fallback(async || ApiError::no_such_path())
        .method_not_allowed_fallback(async || ApiError::wrong_method());
    if let Some(cors) = &config.http.cors {
        routes = cors::apply(routes, cors);
    }
    routes.layer(from_fn_with_state((config, gate), middleware::observe))
}

impl Api {
    fn base_url(&self, headers: &HeaderMap) -> String {
        self.config.link_prefix.clone().unwrap_or_else(|| forwarded::base_url(&self.config.http, headers))
    }
}
