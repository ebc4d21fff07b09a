//! The routes `/deuteron/v1/sign-in`, `sign-out` and `projects`, by which the web page reaches Keystone.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde_json::json;

use super::Api;
use crate::access::Caller;
use crate::error::{ApiError, Result};
use crate::identity::{Client, Identity, Project, SessionError};

const MAX_BODY: usize = 8 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn for_strangers() -> Router<Api> {
    Router::new().route("/deuteron/v1/sign-in", post(sign_in))
}

pub(super) fn for_callers() -> Router<Api> {
    Router::new().route("/deuteron/v1/sign-out", post(sign_out)).route("/deuteron/v1/projects", get(projects))
}

async fn sign_in(
    State(api): State<Api>,
    Extension(client): Extension<Client>,
    request: Request,
) -> Result<Response> {
    let Identity::Keystone(keystone) = &api.http_state.identity else { return Err(ApiError::no_such_path()) };
    // The parser's own message may quote the password.
    let malformed = || {
        ApiError::malformed(format_args!(
            "Send at most {MAX_BODY} bytes of application/json, with user and password, and perhaps domain and project."
        ))
    };
    // A page of another site cannot send this type, so it cannot have its visitors guess passwords.
    let media_type = request.headers().get(header::CONTENT_TYPE);
    media_type.filter(|it| it.as_bytes().starts_with(b"application/json")).ok_or_else(malformed)?;
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_BODY)).await;
    let password =
        body.ok().and_then(|body| serde_json::from_slice(&body.ok()?).ok()).ok_or_else(malformed)?;
    let answer = match keystone.sessions.sign_in(client, password).await {
        Ok(token) => (StatusCode::OK, json!({"token": token.to_str().unwrap_or_default()})),
        Err(SessionError::WhichProject(projects)) if !projects.is_empty() => {
            let error =
                json!({"type": "WhichProject", "message": "Choose one of your projects.", "detail": ""});
            (StatusCode::CONFLICT, json!({"NeutronError": error, "projects": projects}))
        }
        Err(error) => return Err(api_error(error)),
    };
    Ok((answer.0, [(header::CACHE_CONTROL, "no-store")], Json(answer.1)).into_response())
}

async fn sign_out(
    State(api): State<Api>,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let (Identity::Keystone(keystone), Some(token)) = (&api.http_state.identity, token_in(&headers)) else {
        return Err(ApiError::no_such_path());
    };
    keystone.revoke(client, token).await.map_err(api_error)?;
    Ok(StatusCode::NO_CONTENT)
}

/// The caller's own project is always among them, since its token has that name.
async fn projects(
    State(api): State<Api>,
    Extension(client): Extension<Client>,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
) -> Result<Response> {
    let mut projects = Vec::new();
    if let (Identity::Keystone(keystone), Some(token)) = (&api.http_state.identity, token_in(&headers)) {
        projects = match keystone.sessions.projects(client, token, caller.can_access_all_projects()).await {
            Err(SessionError::Refused) => Vec::new(),
            listed => listed.map_err(api_error)?,
        };
        if projects.iter().all(|project| project.id != caller.project_id()) {
            projects.push(Project {
                id: caller.project_id().into(),
                name: caller.credentials().project_name.clone(),
            });
        }
    }
    Ok(Json(json!({"projects": projects})).into_response())
}

fn token_in(headers: &HeaderMap) -> Option<HeaderValue> {
    let mut token = headers.get("x-auth-token")?.clone();
    token.set_sensitive(true);
    Some(token)
}

fn api_error(error: SessionError) -> ApiError {
    let refused = |message| ApiError::new(StatusCode::UNAUTHORIZED, "NotAuthorized", message);
    match error {
        SessionError::Refused => refused("Keystone does not accept this user, domain and password."),
        SessionError::NeedsSecondFactor => {
            refused("Keystone wants more than a password. Sign in with a token.")
        }
        SessionError::WhichProject(_) => {
            ApiError::forbidden("This user has no project. Ask for a role in one.")
        }
        SessionError::TooManyFailures => ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "TooManyFailures",
            "Too many wrong passwords came from your address. Wait a minute, or sign in with a token.",
        ),
        SessionError::Busy => ApiError::unavailable("Too many requests wait for Keystone. Try again."),
        SessionError::Unavailable => ApiError::unavailable("Keystone cannot be asked. Try again later."),
    }
}
