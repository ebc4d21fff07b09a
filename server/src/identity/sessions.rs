//! What the web page needs from Keystone, which a browser may not call itself: a token for a password, the end
//! of that token, and projects' names.
//!
//! Every call is built here and goes to the configured Keystone, with the user's own credentials and never the
//! server's. So a caller can do nothing that Keystone would not let it do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode};
use moka::future::Cache;
use reqwest::{RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::limiter::{CallLimiter, Client};
use super::{KeystoneConfig, Login};
use crate::error::causes;

const MAX_CALLS: usize = 4;
const MAX_WAITING_PER_CLIENT: usize = 16;
const MAX_FAILURES: u32 = 10;
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED_CLIENTS: u64 = 100_000;

/// It has no `Debug`, so that the password cannot be logged.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Password {
    user: String,
    password: String,
    /// The name of the user's domain.
    domain: Option<String>,
    /// A name or an id. A user who has only one project need not give it.
    project: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Project {
    pub id: String,
    pub name: String,
}

#[derive(Deserialize)]
struct Projects {
    projects: Vec<Project>,
}

pub(crate) enum SessionError {
    Refused,
    NeedsSecondFactor,
    /// The user's projects, of which not exactly one was meant.
    WhichProject(Vec<Project>),
    TooManyFailures,
    Busy,
    Unavailable,
}

type Result<T> = std::result::Result<T, SessionError>;

pub(crate) struct Sessions {
    login: Login,
    http: reqwest::Client,
    timeout: Duration,
    /// Apart from that of validations, which must not wait while Keystone hashes passwords.
    limiter: CallLimiter,
    failures: Cache<Client, Arc<AtomicU32>>,
}

impl Sessions {
    pub(super) fn new(config: &KeystoneConfig, http: reqwest::Client) -> Self {
        Self {
            login: config.login.clone(),
            http,
            timeout: config.timeout,
            limiter: CallLimiter::new(MAX_CALLS, 1, MAX_WAITING_PER_CLIENT),
            failures: Cache::builder()
                .time_to_live(FAILURE_MEMORY)
                .max_capacity(MAX_REMEMBERED_CLIENTS)
                .build(),
        }
    }

    /// Returns a token that is scoped to a project.
    pub async fn sign_in(self: &Arc<Self>, client: Client, password: Password) -> Result<HeaderValue> {
        self.in_turn(client, async move |this| {
            let failures = this.failures.get_with(client, async { Arc::default() }).await;
            if failures.load(Ordering::Relaxed) >= MAX_FAILURES {
                return Err(SessionError::TooManyFailures);
            }
            let outcome = this.exchange(password).await;
            failures.fetch_add(matches!(outcome, Err(SessionError::Refused)).into(), Ordering::Relaxed);
            outcome
        })
        .await
    }

    pub(super) async fn revoke(self: &Arc<Self>, client: Client, token: HeaderValue) -> Result<()> {
        self.in_turn(client, async move |this| {
            let request = this.http.delete(this.login.url.clone()).header("x-subject-token", &token);
            this.send(request.header("x-auth-token", token)).await.map(drop)
        })
        .await
    }

    /// All projects if `wants_all` and Keystone lists them for this token, or else the user's own.
    pub async fn projects(
        self: &Arc<Self>,
        client: Client,
        token: HeaderValue,
        wants_all: bool,
    ) -> Result<Vec<Project>> {
        self.in_turn(client, async move |this| {
            if wants_all && let Ok(all) = this.list("../projects", &token).await {
                return Ok(all);
            }
            this.list("projects", &token).await
        })
        .await
    }

    /// The work has a task of its own, so that a client cannot give up its turn early by disconnecting.
    async fn in_turn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: &Arc<Self>,
        client: Client,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T> {
        let permit = tokio::time::timeout(self.timeout, self.limiter.acquire(client)).await;
        let (permit, work) = (permit.ok().flatten().ok_or(SessionError::Busy)?, work(self.clone()));
        let task = tokio::spawn(async move {
            let _permit = permit;
            work.await
        });
        task.await.map_err(|error| self.unavailable(error))?
    }

    /// The projects are listed first, so that the user need not know their domains.
    async fn exchange(&self, Password { user, password, domain, project }: Password) -> Result<HeaderValue> {
        // Keystone may lock an account after wrong passwords, and every request depends on this one.
        let own = self.login.body["auth"]["identity"]["password"]["user"]["name"].as_str();
        if own.is_some_and(|own| own.eq_ignore_ascii_case(user.trim())) {
            return Err(SessionError::Refused);
        }
        let domain = domain.map_or(json!({"id": "default"}), |name| json!({"name": name}));
        let user = json!({"name": user, "password": password, "domain": domain});
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let unscoped = self.issue(identity, json!("unscoped")).await?;
        let projects = self.list("projects", &unscoped).await?;
        let is_meant = |it: &&Project| project.as_ref().is_none_or(|text| [&it.id, &it.name].contains(&text));
        let [meant] = projects.iter().filter(is_meant).collect::<Vec<_>>()[..] else {
            return Err(SessionError::WhichProject(projects));
        };
        let identity = json!({"methods": ["token"], "token": {"id": unscoped.to_str().unwrap_or_default()}});
        self.issue(identity, json!({"project": {"id": meant.id}})).await
    }

    async fn issue(&self, identity: Json, scope: Json) -> Result<HeaderValue> {
        let body = json!({"auth": {"identity": identity, "scope": scope}});
        let response = self.send(self.http.post(self.login.url.clone()).json(&body)).await?;
        Login::token_in(response.status(), response.headers()).map_err(|why| self.unavailable(why))
    }

    /// `path` is relative to `/v3/auth/`.
    async fn list(&self, path: &str, token: &HeaderValue) -> Result<Vec<Project>> {
        let url = self.login.url.join(path).map_err(|error| self.unavailable(error))?;
        let response = self.send(self.http.get(url).header("x-auth-token", token)).await?;
        Ok(response.json::<Projects>().await.map_err(|error| self.unavailable(causes(error)))?.projects)
    }

    /// Keystone's own words are not passed on, as they may quote the request.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response =
            request.timeout(self.timeout).send().await.map_err(|it| self.unavailable(causes(it)))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            _ if response.headers().contains_key("openstack-auth-receipt") => {
                Err(SessionError::NeedsSecondFactor)
            }
            StatusCode::TOO_MANY_REQUESTS => Err(SessionError::Busy),
            status if status.is_client_error() => Err(SessionError::Refused),
            status => Err(self.unavailable(format_args!("it answered {status}"))),
        }
    }

    fn unavailable(&self, why: impl std::fmt::Display) -> SessionError {
        tracing::warn!("cannot ask Keystone at {} on a user's behalf: {why}", self.login.url);
        SessionError::Unavailable
    }
}
