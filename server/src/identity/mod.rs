//! Authenticates requests: with Keystone, or under `noauth` from their headers.

mod access_rules;
mod cache;
mod catalog;
mod endpoint;
mod keystone;
mod limiter;
mod login;
mod service_accounts;
mod sessions;
mod user_names;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::access::{Credentials, DEFAULT_PROJECT};
use crate::error::ApiError;
use crate::request_id::RequestIds;
use crate::tls::{ClientTls, TlsError};
pub(crate) use access_rules::Call;
pub use catalog::Catalog;
pub use endpoint::ServiceEndpoint;
use keystone::Keystone;
pub(crate) use limiter::Client;
pub use login::Login;
pub(crate) use sessions::{Project, SessionError};

/// Each role includes those after it, as in a new Keystone.
const IMPLIED_ROLES: [&str; 4] = ["admin", "manager", "member", "reader"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeystoneConfig {
    pub login: Login,
    pub tls: ClientTls,
    /// Where a client without a valid token is told to get one.
    pub www_authenticate_uri: String,
    pub token_cache_time: Duration,
    /// For the whole of one validation.
    pub timeout: Duration,
    pub service_token_roles: Vec<String>,
    pub service_token_roles_required: bool,
    /// What the catalog, and so access rules, call this service.
    pub service_type: String,
}

impl KeystoneConfig {
    pub fn new(login: Login) -> Self {
        let url = login.url.as_str();
        Self {
            www_authenticate_uri: url.rsplit_once("/auth/tokens").map_or(url, |(root, _)| root).into(),
            login,
            tls: ClientTls::default(),
            token_cache_time: Duration::from_secs(300),
            timeout: Duration::from_secs(10),
            service_token_roles: vec!["service".into()],
            service_token_roles_required: true,
            service_type: "network".into(),
        }
    }
}

pub(crate) enum Identity {
    NoAuth,
    Keystone(Arc<Keystone>),
}

#[derive(Clone)]
pub(crate) enum AuthError {
    /// Holds the URL at which to get a token.
    Unauthorized(String),
    KeystoneUnavailable,
    TooManyWaiting,
    NoProject,
    BadHeader(&'static str),
}

impl Identity {
    /// `other_logins` are those for other services.
    pub fn new(keystone: Option<KeystoneConfig>, other_logins: Vec<Login>) -> Result<Self, TlsError> {
        Ok(keystone
            .map(|config| Keystone::new(config, other_logins))
            .transpose()?
            .map_or(Self::NoAuth, |found| Self::Keystone(found.into())))
    }

    pub async fn identify(
        &self,
        call: Call<'_>,
        headers: &HeaderMap,
        client: Client,
        ids: Option<&RequestIds>,
    ) -> Result<Credentials, AuthError> {
        match self {
            Self::NoAuth => credentials_from_headers(headers),
            Self::Keystone(keystone) => keystone.identify(call, headers, client, ids).await,
        }
    }

    /// Waits for a permit to call Keystone on the client's behalf. Returns `None` on a timeout.
    pub async fn acquire_permit(&self, client: Client) -> Option<limiter::CallPermit> {
        let Self::Keystone(keystone) = self else { return None };
        keystone.acquire_permit(client).await
    }
}

fn credentials_from_headers(headers: &HeaderMap) -> Result<Credentials, AuthError> {
    let header = |name| {
        let text = |value| HeaderValue::to_str(value).ok().filter(|text| text.len() <= 255);
        headers.get(name).map(|value| text(value).ok_or(AuthError::BadHeader(name))).transpose()
    };
    let project = header("X-Project-Id")?;
    let named = header("X-Roles")?.unwrap_or(if project.is_some() { "member" } else { "admin,service" });
    let mut roles: Vec<String> = named.split(',').map(|role| role.trim().to_ascii_lowercase()).collect();
    let implied: Vec<_> =
        IMPLIED_ROLES.iter().skip_while(|&rank| !roles.iter().any(|role| role == rank)).collect();
    roles.extend(implied.into_iter().skip(1).map(|&role| role.to_owned()));
    Ok(Credentials {
        project_id: project.filter(|project| !project.is_empty()).unwrap_or(DEFAULT_PROJECT).into(),
        user_id: header("X-User-Id")?.unwrap_or_default().into(),
        roles,
        is_admin_project: true,
        ..Credentials::default()
    })
}

impl IntoResponse for AuthError {
    fn into_response(self) -> Response {
        // Clients know these two answers in the form of Keystone's errors, not Neutron's.
        let answer = |status: StatusCode, header, message: &str| {
            let error =
                json!({"code": status.as_u16(), "title": status.canonical_reason(), "message": message});
            (status, [header], Json(json!({"error": error}))).into_response()
        };
        match self {
            Self::Unauthorized(uri) => answer(
                StatusCode::UNAUTHORIZED,
                (header::WWW_AUTHENTICATE, format!("Keystone uri=\"{uri}\"")),
                "The request needs a valid token from Keystone in X-Auth-Token.",
            ),
            Self::KeystoneUnavailable => answer(
                StatusCode::SERVICE_UNAVAILABLE,
                (header::RETRY_AFTER, "1".into()),
                "Keystone cannot be asked about the token. Try again later.",
            ),
            Self::TooManyWaiting => answer(
                StatusCode::SERVICE_UNAVAILABLE,
                (header::RETRY_AFTER, "1".into()),
                "Too many tokens from your address wait for Keystone. Reuse tokens, and try again.",
            ),
            Self::NoProject => ApiError::forbidden("The token must be scoped to a project.").into_response(),
            Self::BadHeader(name) => {
                ApiError::malformed(format_args!("{name} must be at most 255 ASCII characters."))
                    .into_response()
            }
        }
    }
}
