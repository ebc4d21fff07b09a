//! Nova's endpoint for external events, and as much of Keystone as leads to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use deuteron_server::outbox::NovaConfig;
use deuteron_server::{Login, ServiceEndpoint};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::harness::*;

#[derive(Default)]
pub struct Desk {
    /// Every request for events gets this, with no body.
    pub outage: Option<StatusCode>,
    /// A request that names this server gets 500.
    pub broken_server: Option<String>,
    pub unknown_server: Option<String>,
    /// A token is the number of its login. Those up to this one are refused.
    pub revoked: Option<u32>,
    pub logins: u32,
    pub requests: u32,
    url: String,
    pub events: Vec<Value>,
}

type Shared = Arc<Mutex<Desk>>;

pub struct Nova {
    desk: Shared,
    socket: Option<TcpSocket>,
}

impl Nova {
    /// It holds its port, and refuses connections until it [listens](Self::listen).
    pub fn away() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        Self { desk: Arc::new(Mutex::new(Desk { url, ..Desk::default() })), socket: Some(socket) }
    }

    pub fn start() -> Self {
        let mut nova = Self::away();
        nova.listen();
        nova
    }

    pub fn listen(&mut self) {
        let routes = Router::new()
            .route("/v3/auth/tokens", post(log_in))
            .route("/compute/v2.1/os-server-external-events", post(take_events))
            .with_state(self.desk.clone());
        tokio::spawn(axum::serve(self.socket.take().unwrap().listen(16).unwrap(), routes).into_future());
    }

    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().unwrap()
    }

    /// By `endpoint_override`, with no login.
    pub fn named(&self) -> NovaConfig {
        NovaConfig::new(
            None,
            ServiceEndpoint::Fixed(format!("{}/compute/", self.desk().url).parse().unwrap()),
        )
    }

    pub fn in_catalogue(&self) -> NovaConfig {
        let url = self.desk().url.clone();
        let options =
            HashMap::from([("auth_url", &*url), ("username", "n"), ("password", "n"), ("project_name", "s")]);
        let login = Login::new(|key| options.get(key).map(|&value| value.into())).unwrap();
        let interfaces = vec!["admin".into(), "internal".into(), "public".into()];
        NovaConfig::new(Some(login), ServiceEndpoint::Catalog { interfaces, region: Some("here".into()) })
    }

    /// Waits for as many events as are `wanted`, which must be all that came since the last call.
    pub async fn hears(&self, wanted: &[Value]) {
        eventually(async || self.desk().events.len() >= wanted.len()).await;
        let heard = std::mem::take(&mut self.desk().events);
        assert_eq!(heard, wanted);
    }

    pub async fn is_tried_again(&self) {
        let goal = self.desk().requests + 2;
        eventually(async || self.desk().requests >= goal).await;
    }
}

/// `name` is what follows `network-`.
pub fn event(name: &str, port: &Value) -> Value {
    let mut event =
        json!({"name": format!("network-{name}"), "server_uuid": port["device_id"], "tag": port["id"]});
    if name.ends_with("plugged") {
        event["status"] = "completed".into();
    }
    event
}

async fn log_in(State(desk): State<Shared>) -> Response {
    let mut desk = desk.lock().unwrap();
    desk.logins += 1;
    let endpoint = |interface, region, path| json!({"interface": interface, "region_id": region, "url": format!("{}/{path}", desk.url)});
    let catalog = json!([
        {"type": "image", "endpoints": [endpoint("internal", "here", "image")]},
        {"type": "compute", "endpoints": [
            endpoint("internal", "there", "far"),
            endpoint("public", "here", "public"),
            endpoint("internal", "here", "compute/v2.1"),
        ]},
    ]);
    let token = [("x-subject-token", desk.logins.to_string())];
    (StatusCode::CREATED, token, Json(json!({"token": {"catalog": catalog}}))).into_response()
}

async fn take_events(
    State(desk): State<Shared>,
    headers: HeaderMap,
    Json(mut body): Json<Value>,
) -> Response {
    let mut desk = desk.lock().unwrap();
    desk.requests += 1;
    let token = headers.get("x-auth-token").and_then(|token| token.to_str().ok()?.parse().ok());
    if desk.revoked.is_some() && token <= desk.revoked {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if let Some(status) = desk.outage {
        return status.into_response();
    }
    let events = body["events"].as_array_mut().unwrap();
    let is_of = |event: &Value, server: &Option<String>| event["server_uuid"].as_str() == server.as_deref();
    if events.iter().any(|event| is_of(event, &desk.broken_server)) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let mut status = StatusCode::OK;
    for event in events {
        desk.events.push(event.clone());
        event["code"] = 200.into();
        if is_of(event, &desk.unknown_server) {
            (status, event["code"]) = (StatusCode::MULTI_STATUS, 404.into());
        }
    }
    (status, Json(body)).into_response()
}
