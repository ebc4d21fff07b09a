//! Why a value cannot be written, or a stream cannot be read.

/// A value has no valid form on the wire. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("{length} bytes exceed the OpenFlow limit of {limit}; split the flow, group or message")]
    TooLong { length: usize, limit: usize },
    #[error("{0}")]
    Invalid(String),
}

/// The stream is not OpenFlow 1.3. The next message cannot be found, so close the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    #[error("a message has version {0:#04x}; only OpenFlow 1.3 (0x04) is spoken here")]
    Version(u8),
    #[error("a message claims {0} bytes, less than its own 8-byte header")]
    Length(u16),
}

/// Returns [`EncodeError::Invalid`] with a formatted reason unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::EncodeError::Invalid(format!($($reason)+))),
        }
    };
}
pub(crate) use require;
