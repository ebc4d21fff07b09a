//! Requests to Placement.

use axum::http::{HeaderValue, Method, StatusCode};
use reqwest::Url;
use serde_json::Value as Json;

use super::PlacementConfig;
use crate::error::causes;

/// The first that answers a new provider with its generation.
const VERSION: &str = "placement 1.20";

pub(super) enum PlacementError {
    /// Placement or Keystone is down, so every request would fail.
    Unavailable(String),
    Refused(String),
}

pub(super) struct Client {
    config: PlacementConfig,
    http: reqwest::Client,
    session: Option<(Url, Option<HeaderValue>)>,
}

impl Client {
    pub fn new(config: PlacementConfig) -> Result<Self, String> {
        let http = config.endpoint.client("placement", config.login.as_ref(), &config.tls, config.timeout)?;
        Ok(Self { config, http, session: None })
    }

    pub async fn get(&mut self, path: &str) -> Result<Json, PlacementError> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&Json>,
    ) -> Result<Json, PlacementError> {
        let mut response = self.send(&method, path, body).await.map_err(PlacementError::Unavailable)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = self.send(&method, path, body).await.map_err(PlacementError::Unavailable)?;
        }
        let (status, url) = (response.status(), response.url().clone());
        let answer: Json = response.json().await.unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let detail = answer["errors"][0]["detail"].as_str().unwrap_or_default();
        let why = format!("{method} {url} answered {status}: {detail:?}");
        Err(if is_unavailable(status) {
            PlacementError::Unavailable(why)
        } else {
            PlacementError::Refused(why)
        })
    }

    /// After a failure it logs in again, and so finds a Placement that has moved.
    async fn send(
        &mut self,
        method: &Method,
        path: &str,
        body: Option<&Json>,
    ) -> Result<reqwest::Response, String> {
        let PlacementConfig { endpoint, login, token: fixed, .. } = &self.config;
        let (root, token) = match self.session.take() {
            Some(session) => session,
            None => endpoint.open("placement", "placement", login.as_ref(), &self.http).await?,
        };
        let url = format!("{}/{path}", root.as_str().trim_end_matches('/'));
        let mut request = self.http.request(method.clone(), url);
        request = request.header("openstack-api-version", VERSION).header("accept", "application/json");
        if let Some(token) = token.as_ref().or(fixed.as_ref()) {
            request = request.header("x-auth-token", token);
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let response =
            request.send().await.map_err(|error| format!("cannot reach {root}: {}", causes(error)))?;
        self.session = (!is_unavailable(response.status())).then_some((root, token));
        Ok(response)
    }
}

fn is_unavailable(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}
