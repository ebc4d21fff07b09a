//! Validates tokens with Keystone.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use moka::future::Cache;
use moka::policy::EvictionPolicy;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tracing::Instrument;

use super::access_rules::{AccessRule, Call};
use super::cache::{TokenCache, TokenHash};
use super::limiter::{CallLimiter, CallPermit, Client};
use super::sessions::{SessionError, Sessions};
use super::{AuthError, KeystoneConfig, Login};
use crate::access::Credentials;
use crate::error::causes;
use crate::request_id::{self, RequestIds};
use crate::telemetry;
use crate::tls::TlsError;
use crate::weak_map::WeakMap;

const MAX_CALLS: usize = 64;
const MAX_CALLS_PER_CLIENT: usize = 16;
const MAX_WAITING_PER_CLIENT: usize = 2_000;
const MAX_CACHED_TOKENS: u64 = 10_000;
/// It is short, since a Keystone that lacks the newest key refuses a token that it will soon know.
const REFUSAL_CACHE_TIME: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: usize = 2048;
const TIMED_OUT: &str = "it did not answer in time";

#[derive(Deserialize)]
struct Validated {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    expires_at: Timestamp,
    user: Named,
    project: Option<Named>,
    #[serde(default)]
    roles: Vec<Named>,
    is_admin_project: Option<bool>,
    application_credential: Option<ApplicationCredential>,
}

#[derive(Deserialize)]
struct ApplicationCredential {
    access_rules: Option<Vec<AccessRule>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    id: String,
    name: String,
    domain: Option<Box<Named>>,
}

impl Named {
    fn domain_id(&self) -> String {
        self.domain.as_ref().map(|domain| domain.id.clone()).unwrap_or_default()
    }
}

impl Token {
    fn roles(&self) -> Vec<String> {
        self.roles.iter().map(|role| role.name.clone()).collect()
    }

    fn access_rules(&self) -> Option<&[AccessRule]> {
        self.application_credential.as_ref()?.access_rules.as_deref()
    }
}

/// A token's hash, and whether an expired token is acceptable.
type ValidationKey = (TokenHash, bool);
type Validation = Result<Arc<Token>, AuthError>;

pub(crate) struct Keystone {
    config: KeystoneConfig,
    http: reqwest::Client,
    own_token: tokio::sync::Mutex<Option<HeaderValue>>,
    valid: TokenCache<Arc<Token>>,
    refused: Cache<ValidationKey, ()>,
    /// The validations in progress. Concurrent requests with one token share a call, even one that fails.
    pending: WeakMap<ValidationKey, OnceCell<Validation>>,
    limiter: CallLimiter,
    pub sessions: Arc<Sessions>,
}

impl Keystone {
    pub(super) fn new(config: KeystoneConfig, other_logins: Vec<Login>) -> Result<Self, TlsError> {
        let http = config.tls.for_url(config.login.url.as_str()).http()?.build()?;
        Ok(Self {
            sessions: Sessions::new(&config, other_logins, http.clone()).into(),
            http,
            own_token: Default::default(),
            valid: TokenCache::new(config.token_cache_time, MAX_CACHED_TOKENS),
            refused: Cache::builder()
                .time_to_live(config.token_cache_time.min(REFUSAL_CACHE_TIME))
                .max_capacity(MAX_CACHED_TOKENS)
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            pending: WeakMap::default(),
            limiter: CallLimiter::new(MAX_CALLS, MAX_CALLS_PER_CLIENT, MAX_WAITING_PER_CLIENT),
            config,
        })
    }

    pub(super) async fn acquire_permit(&self, client: Client) -> Option<CallPermit> {
        timeout(self.config.timeout, self.limiter.acquire(client)).await.ok()?
    }

    /// Other servers go on taking the token for as long as they have cached it.
    pub async fn revoke(&self, client: Client, token: HeaderValue) -> Result<(), SessionError> {
        let hash = Sha256::digest(token.as_bytes()).into();
        self.sessions.revoke(client, token).await?;
        self.valid.remove(&hash).await;
        Ok(())
    }

    /// Only the two tokens count: no other header says anything about the caller.
    pub(super) async fn identify(
        self: &Arc<Self>,
        call: Call<'_>,
        headers: &HeaderMap,
        client: Client,
        ids: Option<&RequestIds>,
    ) -> Result<Credentials, AuthError> {
        let user = headers.get("x-auth-token").ok_or_else(|| self.unauthorized())?;
        let service = match headers.get("x-service-token").filter(|token| !token.is_empty()) {
            Some(token) => Some(self.validate(token, false, client, ids).await?),
            None => None,
        };
        let service_roles = service.as_ref().map(|token| token.roles());
        let wanted = &self.config.service_token_roles;
        let is_service = service_roles.iter().flatten().any(|role| wanted.contains(role));
        if service_roles.is_some() && !is_service && self.config.service_token_roles_required {
            return Err(self.unauthorized());
        }
        let token = self.validate(user, is_service, client, ids).await?;
        // A service that forwards a request has already checked the access rules. A restricted token without
        // a service role cannot bypass them by also being sent as the service token.
        let is_forwarded = is_service || service.is_some_and(|token| token.access_rules().is_none());
        let rules = token.access_rules().filter(|_| !is_forwarded);
        if rules.is_some_and(|rules| !call.is_allowed_by(rules, &self.config.service_type)) {
            return Err(self.unauthorized());
        }
        let project = token.project.as_ref().filter(|project| !project.id.is_empty());
        let project = project.ok_or(AuthError::NoProject)?;
        Ok(Credentials {
            project_id: project.id.clone(),
            project_name: project.name.clone(),
            project_domain_id: project.domain_id(),
            user_id: token.user.id.clone(),
            user_name: token.user.name.clone(),
            user_domain_id: token.user.domain_id(),
            roles: token.roles(),
            service_roles: service_roles.unwrap_or_default(),
            is_admin_project: token.is_admin_project.unwrap_or(true),
            ..Credentials::default()
        })
    }

    fn unauthorized(&self) -> AuthError {
        AuthError::Unauthorized(self.config.www_authenticate_uri.clone())
    }

    fn unavailable(&self, why: impl std::fmt::Display) -> AuthError {
        tracing::warn!("cannot validate a token at {}: {why}", self.config.login.url);
        AuthError::KeystoneUnavailable
    }

    async fn validate(
        self: &Arc<Self>,
        token: &HeaderValue,
        allow_expired: bool,
        client: Client,
        ids: Option<&RequestIds>,
    ) -> Validation {
        let bytes = token.as_bytes();
        if !(1..=MAX_TOKEN_BYTES).contains(&bytes.len()) || !bytes.iter().all(u8::is_ascii_graphic) {
            return Err(self.unauthorized());
        }
        let key: ValidationKey = (Sha256::digest(bytes).into(), allow_expired);
        let found = match self.cached(key).await {
            Some(answer) => answer?,
            None => {
                let pending = self.pending.get_or(key, OnceCell::new);
                let validating = pending.get_or_init(|| self.validate_limited(key, token, client, ids));
                // Boxed, so that a request whose token is cached does not carry this large future about.
                let answer = timeout(
                    self.config.timeout,
                    Box::pin(telemetry::in_span("validate a token", validating)),
                )
                .await;
                answer.map_err(|_| self.unavailable(TIMED_OUT))?.clone()?
            }
        };
        if allow_expired || found.expires_at > Timestamp::now() {
            Ok(found)
        } else {
            Err(self.unauthorized())
        }
    }

    async fn cached(&self, key: ValidationKey) -> Option<Validation> {
        let valid = self.valid.get(&key.0).await;
        valid.map(Ok).or_else(|| self.refused.contains_key(&key).then(|| Err(self.unauthorized())))
    }

    async fn validate_limited(
        self: &Arc<Self>,
        key: ValidationKey,
        token: &HeaderValue,
        client: Client,
        ids: Option<&RequestIds>,
    ) -> Validation {
        let permit = self.limiter.acquire(client).await.ok_or(AuthError::TooManyWaiting)?;
        if let Some(answer) = self.cached(key).await {
            return answer;
        }
        let mut headers = telemetry::propagation_headers();
        headers.extend(ids.and_then(|ids| Some((request_id::HEADER, ids.onward().try_into().ok()?))));
        let (keystone, token) = (self.clone(), token.clone());
        // This runs in its own task, so that a client cannot release its permit early by disconnecting.
        let validating = async move {
            let _permit = permit;
            let outcome =
                timeout(keystone.config.timeout, keystone.call_keystone(&token, key.1, headers)).await;
            let found =
                outcome.unwrap_or_else(|_| Err(TIMED_OUT.into())).map_err(|why| keystone.unavailable(why))?;
            keystone.cache(key, found).await
        };
        tokio::spawn(validating.in_current_span()).await.map_err(|error| self.unavailable(error))?
    }

    async fn cache(&self, key: ValidationKey, found: Option<Token>) -> Validation {
        let Some(token) = found.map(Arc::new) else {
            self.refused.insert(key, ()).await;
            return Err(self.unauthorized());
        };
        let project = token.project.as_ref().map_or("", |project| &project.id);
        self.valid.insert(key.0, project, token.clone()).await;
        Ok(token)
    }

    /// `None` for a token that Keystone does not know.
    async fn call_keystone(
        &self,
        token: &HeaderValue,
        allow_expired: bool,
        mut headers: HeaderMap,
    ) -> Result<Option<Token>, String> {
        let mut url = self.config.login.url.clone();
        url.query_pairs_mut().extend_pairs(allow_expired.then_some(("allow_expired", "1")));
        let mut subject = token.clone();
        subject.set_sensitive(true);
        headers.insert("x-subject-token", subject);
        // Keystone knows no token with access rules unless it is told that they will be enforced.
        headers.insert("openstack-identity-access-rules", HeaderValue::from_static("1"));
        let mut refused = None;
        for _ in 0..2 {
            let own = self.own_token(refused.as_ref()).await?;
            let send =
                || self.http.get(url.clone()).headers(headers.clone()).header("x-auth-token", &own).send();
            let response = match send().await {
                // Keystone may close a kept connection just as it is used again.
                Err(error) if !error.is_connect() => send().await,
                sent => sent,
            };
            let response = response.map_err(causes)?;
            match response.status() {
                StatusCode::OK => return Ok(Some(response.json::<Validated>().await.map_err(causes)?.token)),
                StatusCode::NOT_FOUND => return Ok(None),
                StatusCode::UNAUTHORIZED => refused = Some(own),
                status => return Err(format!("it answered {status}")),
            }
        }
        Err("it refuses the token that it gave this server".into())
    }

    /// Returns the server's own token, which is reused until Keystone refuses it. Concurrent callers share
    /// one login.
    async fn own_token(&self, refused: Option<&HeaderValue>) -> Result<HeaderValue, String> {
        let mut own = self.own_token.lock().await;
        if let Some(token) = own.as_ref().filter(|&token| Some(token) != refused) {
            return Ok(token.clone());
        }
        *own = None;
        let login = &self.config.login;
        let response = self.http.post(login.url.clone()).json(&login.body).send().await.map_err(causes)?;
        let token = Login::token_in(response.status(), response.headers());
        Ok(own.insert(token.map_err(|why| format!("{why}; check [keystone_authtoken]"))?).clone())
    }
}
