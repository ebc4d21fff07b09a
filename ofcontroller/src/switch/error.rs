//! Why a session, or one request in it, has failed.

use std::io;

use deuteron_openflow::{ErrorCode, FramingError};

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("the connection closed")]
    Closed,
    #[error("the switch was silent for too long; check that ovs-vswitchd runs")]
    Silent,
    #[error("the switch refused a request: {0}")]
    Refused(ErrorCode),
    #[error("{0}")]
    Protocol(&'static str),
    #[error("it is refused: {0}")]
    Unauthorized(String),
    #[error(transparent)]
    Framing(#[from] FramingError),
    #[error(transparent)]
    Encode(#[from] deuteron_openflow::EncodeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
