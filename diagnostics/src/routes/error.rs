//! The HTTP form of the controller's errors.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use deuteron_ofcontroller::operator::Error;
use deuteron_server::ApiError;
use deuteron_topology::LookupError;

pub struct OperatorError(Error);

impl From<Error> for OperatorError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for OperatorError {
    fn into_response(self) -> Response {
        let (status, kind) = match self.0 {
            Error::UnknownNode { .. } => (StatusCode::NOT_FOUND, "NodeNotFound"),
            Error::UnknownBridge { .. } => (StatusCode::NOT_FOUND, "BridgeNotFound"),
            Error::UnknownOverride(_) => (StatusCode::NOT_FOUND, "OverrideNotFound"),
            Error::Lookup(LookupError::Unknown { .. }) => (StatusCode::NOT_FOUND, "RecordNotFound"),
            Error::Lookup(_) => (StatusCode::CONFLICT, "RecordAmbiguous"),
            Error::Syntax(_) | Error::BadOverride(_) => (StatusCode::BAD_REQUEST, "BadFlow"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "SwitchUnavailable"),
        };
        ApiError::new(status, kind, self.0).into_response()
    }
}
