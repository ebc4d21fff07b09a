//! Only the server that holds a node's lease knows its repairs and overrides, or can change them. These
//! middlewares pass a request on to the other servers, with the caller's credentials, and merge the answers.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{OriginalUri, RawPathParams, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use deuteron_protocol::Leases;
use deuteron_server::ApiError;
use deuteron_server::tls::ClientTls;
use deuteron_topology::Node;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;

/// Marks a request that must not be passed on again.
const RELAYED: &str = "x-deuteron-relayed";
const FORWARDED_HEADERS: [&str; 4] = ["content-type", "x-auth-token", "x-project-id", "x-roles"];
const MAX_REQUEST_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);

pub type LeaseWatch = watch::Receiver<Leases>;

/// An answer of which each server has a part.
pub trait Merge: Serialize + DeserializeOwned {
    fn merge(self, other: Self) -> Self;
}

/// An answer that lists items by node.
pub trait PerNode: Merge {
    /// How long each other server may take, once this one has its own answer.
    const PATIENCE: Duration = TIMEOUT;

    /// What to say for a server that has not answered.
    fn without_answer(_peer: &str) -> Option<Self> {
        None
    }

    /// `is_kept` is given each item's host name, or `None` for an item that concerns no node.
    fn retain_nodes(&mut self, is_kept: impl Fn(Option<&str>) -> bool);

    /// A server that is cut off from its nodes keeps their leases for a while, and must not speak for them.
    fn knows_nodes(&self) -> bool {
        true
    }
}

/// Has the request answered by the server that holds the lease of the `{node}` in its path.
pub async fn to_lease_holder(
    State(leases): State<LeaseWatch>,
    parameters: RawPathParams,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let leases = leases.borrow().clone();
    let peer =
        parameters.iter().find(|(name, _)| *name == "node").and_then(|(_, node)| holder(&leases, node));
    let Some(peer) = peer.filter(|_| !request.headers().contains_key(RELAYED)) else {
        return Ok(next.run(request).await);
    };
    let request = BufferedRequest::read(request).await?;
    let (status, body) = request.send_to(peer).await.map_err(IntoResponse::into_response)?;
    Ok((status, Json(body)).into_response())
}

/// Asks every server. Each knows only its own part, so the request fails if one cannot be reached.
pub async fn to_all<T: Merge>(
    State(leases): State<LeaseWatch>,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let leases = leases.borrow().clone();
    let (own, peers) = ask_all::<T>(&leases, request, next, TIMEOUT).await?;
    let answers: Result<Vec<_>, _> = peers.into_iter().map(|(_, answer)| answer).collect();
    let answers = answers.map_err(IntoResponse::into_response)?;
    Ok(merge(own, answers.into_iter().flatten().collect(), |_| {}).await)
}

/// Asks every server, and takes from each what it says about its own nodes. This server sees every switch
/// too, so its own answer stands in for one that fails.
pub async fn to_each_for_its_nodes<T: PerNode>(
    State(leases): State<LeaseWatch>,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let leases = leases.borrow().clone();
    let (own, peers) = ask_all::<T>(&leases, request, next, T::PATIENCE).await?;
    let mut missing = Vec::new();
    let mut peers = Vec::from_iter(peers.into_iter().filter_map(|(peer, answer)| {
        let answer = answer.ok().flatten();
        missing.extend(answer.is_none().then(|| T::without_answer(peer)).flatten());
        Some((peer, answer?))
    }));
    if !own.status().is_success() && peers.is_empty() {
        return Ok(own);
    }
    let answered: BTreeSet<_> =
        peers.iter().filter(|(_, it)| it.knows_nodes()).map(|&(peer, _)| peer).collect();
    let authority = |node: Option<&str>| holder(&leases, node?).filter(|peer| answered.contains(peer));
    for (peer, answer) in &mut peers {
        answer.retain_nodes(|node| authority(node) == Some(*peer));
    }
    let answers = peers.into_iter().map(|(_, answer)| answer).chain(missing).collect();
    Ok(merge(own, answers, |own| own.retain_nodes(|node| authority(node).is_none())).await)
}

/// The URL of the other server that holds the lease of a node, which is given by host name or id.
fn holder<'a>(leases: &'a Leases, node: &str) -> Option<&'a str> {
    leases.other_holder(Node::id_of(node)).or_else(|| leases.other_holder(node.parse().ok()?))
}

/// Another server's URL and its answer, which is `None` if it refused the request.
type PeerAnswer<'a, T> = (&'a str, Result<Option<T>, ApiError>);

/// Returns this server's own response, and the answers of the others.
async fn ask_all<T: Merge>(
    leases: &Leases,
    request: Request,
    next: Next,
    patience: Duration,
) -> Result<(Response, Vec<PeerAnswer<'_, T>>), Response> {
    let peers: BTreeSet<&str> = leases.other_holders().collect();
    if peers.is_empty() || request.headers().contains_key(RELAYED) {
        return Ok((next.run(request).await, Vec::new()));
    }
    let request = BufferedRequest::read(request).await?;
    let own = next.run(Request::from_parts(request.parts.clone(), Body::from(request.body.clone())));
    let has_own = watch::Sender::new(false);
    let own = own.inspect(|_| _ = has_own.send_replace(true));
    let ask = async |peer: &str| {
        let overdue = async {
            drop(has_own.subscribe().wait_for(|&it| it).await);
            tokio::time::sleep(patience).await;
        };
        tokio::select! {
            answer = request.send_to(peer) => answer,
            () = overdue => Err(no_answer(peer, &anyhow::anyhow!("it is late"))),
        }
    };
    let (own, answers) = join(own, join_all(peers.iter().map(|peer| ask(peer)))).await;
    let parse = |peer, (status, body): (StatusCode, Box<RawValue>)| {
        let parsed = status.is_success().then(|| serde_json::from_str(body.get()));
        parsed.transpose().map_err(|error| no_answer(peer, &error.into()))
    };
    let answers =
        peers.into_iter().zip(answers).map(|(peer, answer)| (peer, answer.and_then(|it| parse(peer, it))));
    Ok((own, answers.collect()))
}

/// If no other server has answered, this server's response stands as it is, even if it is an error.
async fn merge<T: Merge>(own: Response, others: Vec<T>, trim_own: impl FnOnce(&mut T)) -> Response {
    let Some(others) = others.into_iter().reduce(T::merge) else { return own };
    let (parts, body) = own.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    match serde_json::from_slice::<T>(&body) {
        Ok(mut own) if parts.status.is_success() => {
            trim_own(&mut own);
            Json(own.merge(others)).into_response()
        }
        _ => Json(others).into_response(),
    }
}

struct BufferedRequest {
    parts: Parts,
    body: Bytes,
}

impl BufferedRequest {
    async fn read(request: Request) -> Result<Self, Response> {
        let (parts, body) = request.into_parts();
        let body = to_bytes(body, MAX_REQUEST_BYTES).await;
        Ok(Self { parts, body: body.map_err(|_| StatusCode::PAYLOAD_TOO_LARGE.into_response())? })
    }

    async fn send_to(&self, peer: &str) -> Result<(StatusCode, Box<RawValue>), ApiError> {
        let Parts { method, uri, headers, extensions, .. } = &self.parts;
        let uri = extensions.get().map_or(uri, |OriginalUri(uri)| uri);
        let url = format!("{peer}{}", uri.path_and_query().map_or("", |path| path.as_str()));
        let exchange = async {
            let http =
                ClientTls::default().for_url(peer).http()?.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
            let mut request = http.build()?.request(method.clone(), url);
            for (name, value) in headers.iter().filter(|(name, _)| FORWARDED_HEADERS.contains(&name.as_str()))
            {
                request = request.header(name, value);
            }
            let response = request.header(RELAYED, "1").body(self.body.clone()).send().await?;
            anyhow::Ok((response.status(), response.json().await?))
        };
        exchange.await.map_err(|error| no_answer(peer, &error))
    }
}

fn no_answer(peer: &str, error: &anyhow::Error) -> ApiError {
    let message = format!("The server at {peer} gave no answer: {error:#}. Ask it with --url.");
    tracing::warn!("{message}");
    ApiError::new(StatusCode::BAD_GATEWAY, "ServerUnreachable", message)
}
