//! The size and time limits of a connection.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A larger message from the server ends the connection.
    pub max_message_bytes: usize,
    /// After this much silence the server is sent an echo.
    pub probe_interval: Duration,
    /// For connecting, and for the answer to any request or echo.
    pub request_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_message_bytes: 64 << 20,
            probe_interval: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
        }
    }
}
