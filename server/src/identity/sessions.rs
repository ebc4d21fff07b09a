//! What the web page needs from Keystone, which a browser may not call itself: a token for a password, the end
//! of that token, and projects' names.
//!
//! Every call for a user is built here and goes to the configured Keystone, with the user's own credentials and
//! never the server's. So a caller can do nothing that Keystone would not let it do.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::http::{HeaderValue, StatusCode};
use moka::future::Cache;
use reqwest::{RequestBuilder, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::limiter::{CallLimiter, Client};
use super::service_accounts::ServiceAccounts;
use super::user_names::UserName;
use super::{KeystoneConfig, Login};
use crate::error::causes;

const MAX_CALLS: usize = 4;
const MAX_WAITING_PER_CLIENT: usize = 16;
const MAX_FAILURES_PER_USER: u32 = 10;
/// Many people may be behind one address.
const MAX_FAILURES_PER_CLIENT: u32 = 100;
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
const MAX_COUNTS: u64 = 100_000;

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

/// A client, and the hash of a user's name, or `None` for all users.
type FailureKey = (Client, Option<u64>);

pub(crate) struct Sessions {
    login: Login,
    http: reqwest::Client,
    timeout: Duration,
    service_accounts: ServiceAccounts,
    /// Only these wait while Keystone hashes passwords.
    sign_ins: CallLimiter,
    calls_with_tokens: CallLimiter,
    failures: Cache<FailureKey, Arc<AtomicU32>>,
    hasher: RandomState,
}

impl Sessions {
    pub(super) fn new(config: &KeystoneConfig, other_logins: Vec<Login>, http: reqwest::Client) -> Self {
        Self {
            login: config.login.clone(),
            http,
            timeout: config.timeout,
            service_accounts: ServiceAccounts::new([config.login.clone()].into_iter().chain(other_logins)),
            sign_ins: CallLimiter::new(MAX_CALLS, 1, MAX_WAITING_PER_CLIENT),
            calls_with_tokens: CallLimiter::new(MAX_CALLS, 1, MAX_WAITING_PER_CLIENT),
            hasher: RandomState::new(),
            failures: Cache::builder().time_to_live(FAILURE_MEMORY).max_capacity(MAX_COUNTS).build(),
        }
    }

    /// Returns a token that is scoped to a project.
    pub async fn sign_in(self: &Arc<Self>, client: Client, password: Password) -> Result<HeaderValue> {
        let user = UserName::new(&password.user);
        let limits = [
            ((client, None), MAX_FAILURES_PER_CLIENT),
            ((client, Some(self.hasher.hash_one(&user))), MAX_FAILURES_PER_USER),
        ];
        // Before its turn too, so that what will be refused takes no place in the queue.
        self.check_failures(&limits).await?;
        self.in_turn(&self.sign_ins, client, async move |this| {
            this.check_failures(&limits).await?;
            let outcome = match this.service_accounts.include(&user, &this.http, this.timeout).await {
                Ok(false) => this.exchange(password).await,
                Ok(true) => Err(SessionError::Refused),
                Err(why) => Err(this.unavailable(why)),
            };
            if matches!(outcome, Err(SessionError::Refused)) {
                for (key, _) in limits {
                    this.failures
                        .get_with(key, async { Arc::default() })
                        .await
                        .fetch_add(1, Ordering::Relaxed);
                }
            }
            outcome
        })
        .await
    }

    async fn check_failures(&self, limits: &[(FailureKey, u32)]) -> Result<()> {
        for (key, limit) in limits {
            if self.failures.get(key).await.is_some_and(|count| count.load(Ordering::Relaxed) >= *limit) {
                return Err(SessionError::TooManyFailures);
            }
        }
        Ok(())
    }

    pub(super) async fn revoke(self: &Arc<Self>, client: Client, token: HeaderValue) -> Result<()> {
        self.in_turn(&self.calls_with_tokens, client, async move |this| {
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
        self.in_turn(&self.calls_with_tokens, client, async move |this| {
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
        limiter: &CallLimiter,
        client: Client,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T> {
        let permit = tokio::time::timeout(self.timeout, limiter.acquire(client)).await;
        let (permit, work) = (permit.ok().flatten().ok_or(SessionError::Busy)?, work(self.clone()));
        let task = tokio::spawn(async move {
            let _permit = permit;
            work.await
        });
        task.await.map_err(|error| self.unavailable(error))?
    }

    /// The projects are listed first, so that the user need not know their domains.
    async fn exchange(&self, Password { user, password, domain, project }: Password) -> Result<HeaderValue> {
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
