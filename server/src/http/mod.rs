//! The HTTP side: routes, middleware, and the way from a path to a resource.

mod admission;
mod bodies;
mod connections;
mod cors;
mod csrf;
mod discovery;
mod dispatch;
mod extensions;
mod fair_pool;
mod fairness;
mod forwarded;
mod guarded;
mod idle;
mod metrics;
mod middleware;
mod paths;
mod route_labels;
mod routing;
mod sessions;
mod streaming;
mod timeouts;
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
use bodies::BodyReader;
pub(crate) use connections::serve;
use dispatch::dispatch;
pub(crate) use guarded::OPERATOR_RULE;
pub use guarded::{GuardedRoutes, Viewer};
pub(crate) use middleware::HttpState;
pub(crate) use paths::{MountedApi, SecondaryApi};
#[cfg(any(test, fuzzing))]
pub(crate) use routing::resolve;

#[derive(Clone)]
struct Api {
    cloud: Cloud,
    config: Arc<Config>,
    /// Built on first use, because it takes megabytes and most servers are never asked for it.
    openapi: Arc<OnceLock<Bytes>>,
    bodies: BodyReader,
    http_state: Arc<HttpState>,
    catalogs: Arc<versions::CatalogClient>,
}

pub(crate) fn routes(
    cloud: Cloud,
    config: Arc<Config>,
    http_state: Arc<HttpState>,
    guarded: GuardedRoutes,
    for_agents: Router,
    for_enrolment: Router,
) -> Router {
    let for_agents =
        for_agents.route_layer(from_fn_with_state(config.clone(), middleware::authorize_plain_agent));
    let api = Api {
        cloud,
        config: config.clone(),
        openapi: Arc::default(),
        bodies: BodyReader::new(config.http.limits.timeout),
        http_state: http_state.clone(),
        catalogs: Arc::default(),
    };
    let public = guarded.public.clone();
    let (mut secondary, mut version_documents) = (Router::new(), Router::new());
    for mounted in &http_state.paths.0 {
        let members = Some(mounted.api.error_members);
        let handler = move |api, caller, reservation, request| async move {
            dispatch(api, caller, reservation, request).await.map_err(|error| error.with_members(members))
        };
        secondary = mounted.patterns.iter().fold(secondary, |routes, it| routes.route(it, any(handler)));
        version_documents = version_documents.merge(versions::routes(mounted));
    }
    let mut routes = secondary
        .route("/v2.0", get(discovery::collections))
        .route("/v2.0/", get(discovery::collections))
        .route(paths::RESOURCE_PATHS, any(dispatch))
        .merge(sessions::for_callers())
        .with_state(api.clone())
        .nest("/deuteron/v1", guarded.into_router(&api))
        .route_layer(from_fn_with_state(http_state.clone(), middleware::identify))
        .route_layer(from_fn_with_state(config.clone(), csrf::refuse_cross_site_requests))
        .nest("/deuteron/v1", for_agents.merge(for_enrolment))
        .merge(public)
        .merge(sessions::for_strangers().with_state(api.clone()))
        .route("/v2.0/openapi.json", get(discovery::openapi).with_state(api.clone()))
        .route("/healthcheck", get(discovery::health).with_state(api.clone()))
        .merge(version_documents.route("/", get(versions::of_root)).with_state(api))
        .fallback(async || ApiError::no_such_path())
        .method_not_allowed_fallback(async || ApiError::wrong_method());
    if let Some(cors) = &config.http.cors {
        routes = cors::apply(routes, cors);
    }
    routes.layer(from_fn_with_state((config, http_state), middleware::observe))
}

impl Api {
    fn base_url(&self, headers: &HeaderMap) -> String {
        self.config.link_prefix.clone().unwrap_or_else(|| forwarded::base_url(&self.config.http, headers))
    }
}
