//! Asks Keystone whom a token stands for.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::access_rules::{AccessRule, Call};
use super::cache::Cache;
use super::{KeystoneConfig, Login, Refusal};
use crate::access::Credentials;
use crate::error::causes;
use crate::http::{RequestIds, request_id, traces};
use crate::tls::TlsError;

const CACHED_TOKENS: usize = 10_000;
/// More wait their turn, so that a flood of bad tokens does not become one for Keystone.
const VALIDATIONS_AT_ONCE: usize = 64;
const MAX_TOKEN_BYTES: usize = 2048;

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

pub(crate) struct Keystone {
    config: KeystoneConfig,
    http: reqwest::Client,
    own_token: tokio::sync::Mutex<Option<HeaderValue>>,
    cache: Mutex<Cache<Arc<Token>>>,
    turns: Semaphore,
}

impl Keystone {
    pub(super) fn new(config: KeystoneConfig) -> Result<Self, TlsError> {
        let http = config.tls.for_url(config.login.url.as_str()).http()?.build()?;
        let cache = Mutex::new(Cache::new(config.token_cache_time, CACHED_TOKENS));
        Ok(Self {
            config,
            http,
            own_token: Default::default(),
            cache,
            turns: Semaphore::new(VALIDATIONS_AT_ONCE),
        })
    }

    /// Only the two tokens count: no other header says anything about the caller.
    pub(super) async fn identify(
        &self,
        call: Call<'_>,
        headers: &HeaderMap,
        ids: Option<&RequestIds>,
    ) -> Result<Credentials, Refusal> {
        let user = headers.get("x-auth-token").ok_or_else(|| self.unauthorized())?;
        let service = match headers.get("x-service-token").filter(|token| !token.is_empty()) {
            Some(token) => Some(self.validate(token, false, ids).await?),
            None => None,
        };
        let service_roles = service.as_ref().map(|token| token.roles());
        let wanted = &self.config.service_token_roles;
        let is_service = service_roles.iter().flatten().any(|role| wanted.contains(role));
        if service_roles.is_some() && !is_service && self.config.service_token_roles_required {
            return Err(self.unauthorized());
        }
        let token = self.validate(user, is_service, ids).await?;
        // The service that passes a request on has checked the rules. Without a service's role,
        // a confined token cannot vouch for itself.
        let is_passed_on = is_service || service.is_some_and(|token| token.access_rules().is_none());
        let rules = token.access_rules().filter(|_| !is_passed_on);
        if rules.is_some_and(|rules| !call.is_allowed_by(rules, &self.config.service_type)) {
            return Err(self.unauthorized());
        }
        let project = token.project.as_ref().filter(|project| !project.id.is_empty());
        let project = project.ok_or(Refusal::NoProject)?;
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

    fn unauthorized(&self) -> Refusal {
        Refusal::Unauthorized(self.config.www_authenticate_uri.clone())
    }

    async fn validate(
        &self,
        token: &HeaderValue,
        allow_expired: bool,
        ids: Option<&RequestIds>,
    ) -> Result<Arc<Token>, Refusal> {
        let bytes = token.as_bytes();
        if !(1..=MAX_TOKEN_BYTES).contains(&bytes.len()) || !bytes.iter().all(u8::is_ascii_graphic) {
            return Err(self.unauthorized());
        }
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = cache().get(bytes, Instant::now());
        let found = match cached {
            Some(found) => found,
            None => {
                // Boxed, so that a request whose token is cached does not carry this large future about.
                let asking = Box::pin(traces::step("validate a token", self.ask(token, allow_expired, ids)));
                let asked = tokio::time::timeout(self.config.timeout, asking).await;
                let answer =
                    asked.unwrap_or_else(|_| Err("it did not answer in time".into())).map_err(|why| {
                        tracing::warn!("cannot validate a token at {}: {why}", self.config.login.url);
                        Refusal::KeystoneAway
                    })?;
                let found = Arc::new(answer.ok_or_else(|| self.unauthorized())?);
                cache().insert(bytes, found.clone(), Instant::now());
                found
            }
        };
        if allow_expired || found.expires_at > Timestamp::now() {
            Ok(found)
        } else {
            Err(self.unauthorized())
        }
    }

    /// `None` for a token that Keystone does not know.
    async fn ask(
        &self,
        token: &HeaderValue,
        allow_expired: bool,
        ids: Option<&RequestIds>,
    ) -> Result<Option<Token>, String> {
        let _turn = self.turns.acquire().await;
        let mut url = self.config.login.url.clone();
        url.query_pairs_mut().extend_pairs(allow_expired.then_some(("allow_expired", "1")));
        let mut headers = traces::onward_headers();
        headers.extend(ids.and_then(|ids| Some((request_id::HEADER, ids.onward().try_into().ok()?))));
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

    /// It serves until Keystone refuses it. Those who find so at once share one new login.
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
