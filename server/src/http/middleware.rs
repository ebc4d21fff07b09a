//! What happens around every request.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::request_id::{self, RequestIds};
use crate::Config;
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::identity::Identity;
use crate::policy::Policy;

pub(super) async fn number_and_log(mut request: Request, next: Next) -> Response {
    let (ids, started) = (RequestIds::new(request.headers()), Instant::now());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    request.extensions_mut().insert(ids.clone());
    let mut response = next.run(request).await;
    tracing::debug!(id = %ids.own, %method, %uri, status = response.status().as_u16(), took = ?started.elapsed());
    if let Ok(id) = HeaderValue::from_str(&ids.own) {
        response.headers_mut().insert(request_id::HEADER, id);
    }
    response
}

/// What turns a request's headers into a [`Caller`].
pub(crate) struct Gate {
    pub identity: Identity,
    pub policy: Arc<Policy>,
}

pub(super) async fn identify(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    match gate.identity.identify(request.headers()).await {
        Ok(credentials) => {
            let ids = request.extensions().get().cloned();
            request.extensions_mut().insert(Caller::new(credentials, gate.policy.clone(), ids));
            next.run(request).await
        }
        Err(refusal) => refusal.into_response(),
    }
}

/// Agents send no credentials, so under Keystone they are known by where they connect from.
pub(super) async fn admit_agent(
    State(config): State<Arc<Config>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if config.keystone.as_ref().is_some_and(|keystone| !keystone.admits_agent(peer.ip(), request.headers())) {
        return Err(ApiError::forbidden(
            "Agents must connect with no proxy, from loopback or from one of [deuteron] agent_networks.",
        ));
    }
    Ok(next.run(request).await)
}
