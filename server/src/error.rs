//! How a request is refused.

use std::fmt::Display;

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use deuteron_store::WriteError;
use serde_json::json;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Adds members to the body of an error, given its status and message.
pub(crate) type ErrorMembers = fn(StatusCode, &str, &mut serde_json::Value);

/// A refusal in Neutron's form. Clients branch on `kind`, so its spellings are part of the API.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: StatusCode,
    kind: String,
    message: String,
    extra_members: Option<ErrorMembers>,
}

impl ApiError {
    /// Messages quote the client's input, which may be as large as the request.
    const MAX_MESSAGE: usize = 1024;

    pub fn new(status: StatusCode, kind: impl Into<String>, message: impl Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(Self::MAX_MESSAGE));
        Self { status, kind: kind.into(), message, extra_members: None }
    }

    pub fn bad_request(kind: &str, message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, kind, message)
    }

    pub fn not_found(kind: &str, message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, kind, message)
    }

    pub fn conflict(kind: &str, message: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, kind, message)
    }

    /// The request does not have the declared shape.
    pub fn malformed(message: impl Display) -> Self {
        Self::bad_request("HTTPBadRequest", message)
    }

    /// The request is well formed, but its values make no sense.
    pub fn invalid(message: impl Display) -> Self {
        Self::bad_request("InvalidInput", message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "PolicyNotAuthorized", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        tracing::error!("a request failed inside the server: {cause}");
        let message = "The request failed inside the server. Its log has the cause.";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "HTTPInternalServerError", message)
    }

    pub(crate) fn no_such_path() -> Self {
        Self::not_found("HTTPNotFound", "Nothing is at this path. GET /v2.0/ lists the collections.")
    }

    pub(crate) fn wrong_method() -> Self {
        let message = "This path does not take this method.";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "HTTPMethodNotAllowed", message)
    }

    /// For the clients of an API whose errors have other members than Neutron's.
    pub(crate) fn with_members(self, extra_members: Option<ErrorMembers>) -> Self {
        Self { extra_members, ..self }
    }

    /// Says which part of the request was at fault.
    pub(crate) fn about(self, name: &str) -> Self {
        Self::new(self.status, self.kind, format_args!("Bad value for {name}: {}", self.message))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut body = json!({"NeutronError": {"type": self.kind, "message": self.message, "detail": ""}});
        if let Some(add_members) = self.extra_members {
            add_members(self.status, &self.message, &mut body);
        }
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        use WriteError::*;
        match error {
            QueueFull | Stuck | Contended | Stopping | NotStored | NotContinued | InDoubt => {
                Self::unavailable(error)
            }
            ImportContended => Self::conflict("ImportOvertaken", error),
            TooCostly => Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestTooCostly", error),
            Panicked | Lost => Self::internal(error),
        }
    }
}

/// Why a call to another service failed, down to the first cause, and without its URL.
pub(crate) fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
