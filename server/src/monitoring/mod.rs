//! The routes for monitoring: `/metrics`, `/healthz` and `/readyz`.

mod health;
mod metrics;
mod probe;

use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use prometheus_client::registry::Registry;

use crate::Config;
use crate::cloud::Cloud;
use crate::http::HttpState;
use crate::presence::Presence;
use deuteron_store::Store;
use probe::CachedProbe;

type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Another part of the process, such as the controller, that the health routes and `/metrics` report on.
pub struct Component {
    name: &'static str,
    liveness: CachedProbe,
    metrics: Box<dyn Fn() -> BoxFuture<Option<Registry>> + Send + Sync>,
}

impl Component {
    pub fn new<A, M>(
        name: &'static str,
        is_alive: impl Fn() -> A + Send + Sync + 'static,
        metrics: impl Fn() -> M + Send + Sync + 'static,
    ) -> Self
    where
        A: Future<Output = bool> + Send + 'static,
        M: Future<Output = Option<Registry>> + Send + 'static,
    {
        Self { name, liveness: CachedProbe::new(is_alive), metrics: Box::new(move || Box::pin(metrics())) }
    }
}

struct Monitor {
    store: Store,
    presence: Arc<Presence>,
    config: Arc<Config>,
    http_state: Arc<HttpState>,
    database: CachedProbe,
    is_current: CachedProbe,
    components: Vec<Component>,
}

pub(crate) fn routes(
    Cloud { store, continuity, .. }: Cloud,
    presence: Arc<Presence>,
    config: Arc<Config>,
    http_state: Arc<HttpState>,
    components: Vec<Component>,
) -> Router {
    let asked = store.clone();
    let database = CachedProbe::new(move || {
        let store = asked.clone();
        async move { store.can_write().await }
    });
    let is_current = CachedProbe::new(move || {
        let continuity = continuity.clone();
        async move { !continuity.is_stale().await }
    });
    Router::new()
        .route("/healthz", get(health::liveness))
        .route("/readyz", get(health::readiness))
        .route("/metrics", get(metrics::scrape))
        .with_state(Arc::new(Monitor {
            store,
            presence,
            config,
            http_state,
            database,
            is_current,
            components,
        }))
}
