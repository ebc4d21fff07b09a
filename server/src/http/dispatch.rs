//! Handles a request to the Networking API: reads its body, routes it, and runs its write.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{self, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};

use super::routing::{resolve, within};
use super::shares::{Account, Effort};
use super::{Api, bodies, streaming};
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::resource::{Query, Reply, Request, Step, Transaction, Write};
use crate::telemetry;

pub(super) async fn dispatch(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(account): Extension<Account>,
    request: extract::Request,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let (body, _room) = api.bodies.read(body, &account).await?;
    let (root, path) = api.gate.paths.split(parts.uri.path()).ok_or_else(ApiError::no_such_path)?;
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
            telemetry::in_span("write to the database", api.cloud.write_repeatable(caller, write)).await?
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
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        if self.body.is_empty() {
            return self.status.into_response();
        }
        (self.status, [(header::CONTENT_TYPE, "application/json")], self.body).into_response()
    }
}
