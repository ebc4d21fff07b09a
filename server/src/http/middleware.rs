//! What happens around every request.

use std::time::Instant;

use axum::Extension;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use uuid::Uuid;

use crate::access::{Audience, Caller};
use crate::error::Result;

pub(super) async fn number_and_log(request: Request, next: Next) -> Response {
    let (id, started) = (format!("req-{}", Uuid::new_v4()), Instant::now());
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut response = next.run(request).await;
    tracing::debug!(%id, %method, %uri, status = response.status().as_u16(), took = ?started.elapsed());
    if let Ok(id) = HeaderValue::try_from(id) {
        response.headers_mut().insert("x-openstack-request-id", id);
    }
    response
}

pub(super) async fn identify(mut request: Request, next: Next) -> Result<Response> {
    let caller = Caller::from_headers(request.headers())?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub(super) async fn require_admin(
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response> {
    caller.require(Audience::Admins, "use /deuteron/v1")?;
    Ok(next.run(request).await)
}
