//! What happens around every request.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{ConnectInfo, Extension, MatchedPath, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tracing::Instrument;

use super::fairness::ProjectShares;
use super::forwarded;
use super::idle::Connection;
use super::metrics::RequestMetrics;
use super::paths::Paths;
use super::traces::Traces;
use crate::Config;
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::identity::{Call, Client, Identity};
use crate::policy::Policy;
use crate::request_id::{self, RequestIds};
use crate::resource::Registry;

const MAX_LOGGED_URI: usize = 1024;

/// Numbers, logs, counts and traces a request. Whatever is logged on its way carries its ids.
pub(super) async fn observe(
    State((config, http_state)): State<(Arc<Config>, Arc<HttpState>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let (ids, started) = (RequestIds::new(request.headers()), Instant::now());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let client = forwarded::client(&config.http, request.headers(), peer);
    let route = http_state.requests.route(&request, &http_state.paths);
    let global = ids.global.as_deref().map(tracing::field::display);
    let span = tracing::info_span!("request", id = %ids.own, global);
    request.extensions_mut().insert(ids.clone());
    let last_hop = forwarded::last_hop(&config.http, request.headers(), peer);
    request.extensions_mut().insert(Client::from(last_hop));
    let mut response = match &http_state.traces {
        Some(traces) => {
            traces.record(request, route.clone(), &ids, client, next).instrument(span.clone()).await
        }
        None => next.run(request).instrument(span.clone()).await,
    };
    let (status, took) = (response.status(), started.elapsed());
    http_state.requests.record(&method, route, status, took);
    let uri = fmt::from_fn(|f| write!(f, "{:.MAX_LOGGED_URI$}", uri.to_string()));
    // An operator who searches the logs for a global id must find the request, at the default level.
    if ids.global.is_some() || status.is_server_error() {
        tracing::info!(parent: &span, %client, %method, %uri, status = status.as_u16(), ?took);
    } else {
        tracing::debug!(parent: &span, %client, %method, %uri, status = status.as_u16(), ?took);
    }
    if let Ok(id) = HeaderValue::from_str(&ids.own) {
        response.headers_mut().insert(request_id::HEADER, id);
    }
    response
}

/// The state that the middleware shares.
pub(crate) struct HttpState {
    pub identity: Identity,
    pub policy: Arc<Policy>,
    pub traces: Option<Traces>,
    pub requests: RequestMetrics,
    shares: Arc<ProjectShares>,
    pub(super) paths: Paths,
}

impl HttpState {
    pub fn new(
        config: &Config,
        registry: &Registry,
        identity: Identity,
        policy: Policy,
        traces: Option<Traces>,
    ) -> Self {
        Self {
            identity,
            policy: policy.into(),
            traces,
            requests: RequestMetrics::new(registry),
            shares: ProjectShares::new(&config.http.limits),
            paths: Paths(registry.hooks().to_vec()),
        }
    }
}

/// Finds the caller, and counts the request against the caller's project.
pub(super) async fn identify(
    State(http_state): State<Arc<HttpState>>,
    Extension(client): Extension<Client>,
    Extension(connection): Extension<Connection>,
    mut request: Request,
    next: Next,
) -> Response {
    let ids = request.extensions().get::<RequestIds>().cloned();
    let route = request.extensions().get::<MatchedPath>();
    let other = route.and_then(|route| http_state.paths.api_of(route.as_str()));
    let call = Call {
        method: request.method(),
        path: request.uri().path(),
        other_service: other.map(|it| it.service_type),
    };
    let caller = match http_state.identity.identify(call, request.headers(), client, ids.as_ref()).await {
        Ok(credentials) => Caller::new(credentials, http_state.policy.clone(), ids),
        Err(refusal) => return refusal.into_response(),
    };
    let admitted = http_state.shares.admit(&caller, &connection).await;
    let reservation =
        match admitted.and_then(|reservation| reservation.add(head_size(&request)).map(|()| reservation)) {
            Ok(reservation) => reservation,
            Err(refusal) => {
                return refusal.with_members(other.map(|it| it.error_members)).into_response();
            }
        };
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(reservation.clone());
    reservation.keep_until_sent(next.run(request).await)
}

/// About how much memory the head takes, with its query parsed.
fn head_size(request: &Request) -> usize {
    let headers: usize =
        request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let query = request.uri().query().unwrap_or_default();
    headers + 2 * (request.uri().path().len() + query.len()) + 128 * query.matches('&').count()
}

/// An agent on the API's port has no certificate, and is known by where it connects from.
pub(super) async fn authorize_plain_agent(
    State(config): State<Arc<Config>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    if !config.trust.admits_plain_agent(peer.ip(), request.headers()) {
        return Err(ApiError::forbidden(
            "This agent has no certificate. Give it a token from `deuteron node token`, or have it connect \
             with no proxy from a network in [deuteron] plain_node_networks.",
        ));
    }
    request.extensions_mut().insert(deuteron_protocol::Credential::Plain);
    Ok(next.run(request).await)
}
