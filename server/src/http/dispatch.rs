//! Handles a request to the Networking API: reads its body, routes it, and runs its write.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{self, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};

use super::fairness::{Reservation, WorkSize};
use super::routing::{match_prefix, resolve};
use super::{Api, bodies, streaming};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::resource::{Query, Reply, Request, Step, Transaction, Write};
use crate::telemetry;

pub(super) async fn dispatch(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(reservation): Extension<Reservation>,
    request: extract::Request,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let (body, _permit) = api.bodies.read(body, &reservation).await?;
    let (root, path) = api.http_state.paths.split(parts.uri.path()).ok_or_else(ApiError::no_such_path)?;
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
    let request = Arc::new(request);

    if request.method == Method::GET {
        api.cloud.cluster.catch_up().await?;
    }
    let step = match api.resolve(&request, path, &reservation).await {
        // A write catches up with other servers under the write lock. A response without a write must catch
        // up here.
        Ok(Step::Done(_)) | Err(_) if request.method != Method::GET => {
            api.cloud.cluster.catch_up().await?;
            api.resolve(&request, path, &reservation).await?
        }
        step => step?,
    };
    let reply = match step {
        Step::Done(reply) => reply,
        Step::Later(reply) => reservation.wait_for(reply).await?,
        Step::Write(write) => {
            let (reservation, held) = (reservation.clone(), reservation.bytes());
            let mut write = repeatable(write, request.clone(), path.into());
            // Reserved inside the write, so that nothing is stored if there is no memory for the response.
            let write = move |tx: &mut Transaction| {
                let reply = write(tx)?;
                reservation.set(held + reply.body.len()).map(|()| reply)
            };
            telemetry::in_span("write to the database", api.cloud.write_repeatable(caller, write)).await?
        }
    };
    drop(request);
    streaming::respond(reply, reservation, &api.cloud.store).await
}

/// A write that is retried is rebuilt from its request.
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
    /// Routes the request, on another thread if that may take long.
    async fn resolve(&self, request: &Arc<Request>, path: &str, reservation: &Reservation) -> Result<Step> {
        let size = match request.method {
            Method::GET => (!self.is_collection_or_record(path)).then_some(WorkSize::Short),
            _ => bodies::parse_work_size(&request.body),
        };
        let work = {
            let (request, path) = (request.clone(), path.to_owned());
            let (reservation, store) = (reservation.clone(), self.cloud.store.clone());
            move || {
                let before = reservation.bytes();
                if reservation.is_limited() && request.method != Method::GET {
                    reservation.add(bodies::parsed_size(&request.body)?)?;
                }
                let step = resolve(&request, &path, &store.snapshot());
                // Only a write keeps what was parsed.
                if !matches!(step, Ok(Step::Write(_))) {
                    reservation.set(before)?;
                }
                step
            }
        };
        match size {
            Some(size) => reservation.run(size, work).await,
            None => work(),
        }
    }

    /// Such a request is quick to route: one record is small, and a list is built while it is streamed.
    fn is_collection_or_record(&self, path: &str) -> bool {
        let segments: Vec<_> = path.split('/').collect();
        self.cloud.registry.endpoints().any(|endpoint| {
            let pattern = endpoint.names().path;
            match_prefix(&segments, pattern).is_some() && segments.len() <= pattern.split('/').count() + 1
        })
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        if self.body.is_empty() {
            return self.status.into_response();
        }
        (self.status, [(header::CONTENT_TYPE, "application/json")], self.body).into_response()
    }
}
