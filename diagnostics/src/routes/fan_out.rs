//! What only a node's own server knows or can do, such as repairs and overrides. The server that is
//! asked passes the request on, with the caller's credentials, and joins the answers.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{MatchedPath, OriginalUri, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use deuteron_protocol::Leases;
use deuteron_server::ApiError;
use deuteron_server::tls::ClientTls;
use deuteron_topology::Node;
use futures_util::future::{join, join_all};
use serde_json::Value;
use tokio::sync::watch;

/// Marks a request that must not be passed on again.
const RELAYED: &str = "x-deuteron-relayed";
const PASSED_ON: [&str; 4] = ["content-type", "x-auth-token", "x-project-id", "x-roles"];
const MAX_REQUEST_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);

type Answer = (StatusCode, Value);

/// Whose word counts.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    /// Only the named node's server is asked.
    Holder,
    /// All are asked, and each is believed about its own nodes.
    EachOnItsOwn,
    /// Each knows only its own part, so all must answer.
    Everyone,
}

fn spread(method: &Method, route: &str) -> Option<Spread> {
    match (method.as_str(), route.strip_prefix("/deuteron/v1")?) {
        ("POST", "/switches/{node}/{bridge}/overrides") => Some(Spread::Holder),
        ("GET", "/differences" | "/doctor") | ("POST", "/repairs") => Some(Spread::EachOnItsOwn),
        ("GET", "/repairs" | "/overrides") | ("POST", "/overrides/clear") => Some(Spread::Everyone),
        _ => None,
    }
}

pub async fn apply(
    State(duties): State<watch::Receiver<Leases>>,
    (route, OriginalUri(uri), named): (MatchedPath, OriginalUri, RawPathParams),
    request: Request,
    next: Next,
) -> Response {
    let (duties, spread) = (duties.borrow().clone(), spread(request.method(), route.as_str()));
    let node = named.iter().find(|(name, _)| *name == "node").map(|(_, node)| node);
    let peers: BTreeSet<&str> = match (spread, node) {
        (Some(Spread::Holder), Some(node)) => holder(&duties, node).into_iter().collect(),
        _ => duties.other_holders().collect(),
    };
    let Some(spread) = spread.filter(|_| !peers.is_empty() && !request.headers().contains_key(RELAYED))
    else {
        return next.run(request).await;
    };
    let (parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_REQUEST_BYTES).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    let path = uri.path_and_query().map_or("", |path| path.as_str());
    let theirs = join_all(peers.iter().map(|&peer| ask(peer, path, &parts, body.clone())));
    let (status, answer) = if spread == Spread::Holder {
        match theirs.await.remove(0) {
            Ok(answer) => answer,
            Err(refusal) => return refusal.into_response(),
        }
    } else {
        let own = read(next.run(Request::from_parts(parts.clone(), Body::from(body.clone()))));
        let (own, theirs) = join(own, theirs).await;
        if let Some(Err(refusal)) = theirs.iter().find(|it| spread == Spread::Everyone && it.is_err()) {
            return refusal.clone().into_response();
        }
        // This server sees every switch too, so its own view stands in for one that is silent.
        let theirs = peers.iter().zip(theirs).filter_map(|(&peer, answer)| Some((peer, answer.ok()?)));
        joined(own, theirs.collect(), (spread == Spread::EachOnItsOwn).then_some(&duties))
    };
    (status, Json(answer)).into_response()
}

fn holder<'a>(duties: &'a Leases, node: &str) -> Option<&'a str> {
    duties.other_holder(Node::id_of(node)).or_else(|| duties.other_holder(node.parse().ok()?))
}

async fn read(response: impl Future<Output = Response>) -> Answer {
    let (parts, body) = response.await.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    (parts.status, serde_json::from_slice(&body).unwrap_or_default())
}

async fn ask(peer: &str, path: &str, parts: &Parts, body: Bytes) -> Result<Answer, ApiError> {
    let exchange = async {
        let http =
            ClientTls::default().for_url(peer).http()?.connect_timeout(CONNECT_TIMEOUT).timeout(TIMEOUT);
        let mut request = http.build()?.request(parts.method.clone(), format!("{peer}{path}"));
        for (name, value) in parts.headers.iter().filter(|(name, _)| PASSED_ON.contains(&name.as_str())) {
            request = request.header(name, value);
        }
        let response = request.header(RELAYED, "1").body(body).send().await?;
        anyhow::Ok((response.status(), response.json().await?))
    };
    exchange.await.map_err(|error| {
        let message = format!("The server at {peer} gave no answer: {error:#}. Ask it with --url.");
        tracing::warn!("{message}");
        ApiError::new(StatusCode::BAD_GATEWAY, "ServerUnreachable", message)
    })
}

/// Joins the lists and adds the counts of those that succeeded. With `duties`, an item of a list
/// counts only from the server of its `node`.
fn joined(own: Answer, mut theirs: Vec<(&str, Answer)>, duties: Option<&Leases>) -> Answer {
    theirs.retain(|(_, (status, _))| status.is_success());
    if theirs.is_empty() {
        return own;
    }
    let answered: BTreeSet<_> = theirs.iter().map(|&(peer, _)| peer).collect();
    let counts = |item: &Value, from: Option<&str>| {
        duties.is_none_or(|duties| {
            item["node"].as_str().and_then(|node| holder(duties, node)).filter(|it| answered.contains(it))
                == from
        })
    };
    let own = own.0.is_success().then_some((None, own.1));
    let mut all = serde_json::Map::new();
    for (from, answer) in
        own.into_iter().chain(theirs.into_iter().map(|(peer, (_, body))| (Some(peer), body)))
    {
        let Value::Object(fields) = answer else { continue };
        for (name, mut value) in fields {
            if let Value::Array(items) = &mut value {
                items.retain(|item| counts(item, from));
            }
            match (all.entry(name).or_insert(Value::Null), value) {
                (Value::Array(items), Value::Array(more)) => items.extend(more),
                (sum @ Value::Number(_), more) => {
                    *sum = sum.as_u64().into_iter().chain(more.as_u64()).sum::<u64>().into()
                }
                (first, value) => *first = value,
            }
        }
    }
    (StatusCode::OK, all.into())
}
