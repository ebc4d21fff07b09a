//! The protocol's messages on an agent's WebSocket.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message as Frame, WebSocket};
use deuteron_protocol::{AgentMessage, Decoded, Message, ServerMessage};
use tokio::time::{Instant, timeout, timeout_at};

const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection is over.
pub(super) enum End {
    /// The agent is told the reason.
    Refused(String),
    Lost(String),
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub(super) enum Received {
    Message(AgentMessage),
    Ping,
    Pong,
}

pub(super) struct Socket {
    socket: WebSocket,
    /// Empty until it is known.
    pub host: String,
    has_logged_unknown: bool,
}

impl Socket {
    pub fn new(socket: WebSocket, host: String) -> Self {
        Self { socket, host, has_logged_unknown: false }
    }

    /// Skips the messages of later releases. Cancelling it loses nothing.
    pub async fn receive(&mut self, deadline: Instant) -> Result<Received, End> {
        loop {
            let bytes = match timeout_at(deadline, self.socket.recv()).await {
                Err(_) => return Err(End::Lost("it was silent for too long".into())),
                Ok(None | Some(Ok(Frame::Close(_)))) => return Err(End::Lost("it was closed".into())),
                Ok(Some(Err(error))) => return Err(End::Lost(error.to_string())),
                Ok(Some(Ok(Frame::Ping(_)))) => return Ok(Received::Ping),
                Ok(Some(Ok(Frame::Pong(_)))) => return Ok(Received::Pong),
                Ok(Some(Ok(data))) => data.into_data(),
            };
            // The error's own text may quote the whole message.
            let decoded = AgentMessage::decode(&bytes).map_err(|error| {
                End::Refused(format!("a message does not follow the protocol: {:.200}", error.to_string()))
            });
            match decoded? {
                Decoded::Known(message) => return Ok(Received::Message(message)),
                Decoded::Unknown(_) if self.has_logged_unknown => {}
                Decoded::Unknown(name) => {
                    self.has_logged_unknown = true;
                    let name = format!("{name:.64}");
                    tracing::warn!(
                        host = self.host,
                        "ignoring the message {name:?} of a later release's agent"
                    );
                }
            }
        }
    }

    pub async fn send(&mut self, message: &ServerMessage) -> Result<(), End> {
        self.send_frame(Frame::text(message.encode())).await
    }

    pub async fn ping(&mut self) -> Result<(), End> {
        self.send_frame(Frame::Ping(Bytes::new())).await
    }

    pub async fn close(mut self, end: End) {
        match end {
            End::Lost(reason) => tracing::info!(host = self.host, "an agent's connection ended: {reason}"),
            End::Refused(reason) => {
                tracing::warn!(host = self.host, "refused an agent: {reason}");
                if self.send(&ServerMessage::Refused { reason }).await.is_ok() {
                    drop(self.send_frame(Frame::Close(None)).await);
                }
            }
        }
    }

    async fn send_frame(&mut self, frame: Frame) -> Result<(), End> {
        let sent = timeout(SEND_TIMEOUT, self.socket.send(frame)).await;
        sent.map_err(|_| End::Lost("it stopped reading".into()))?
            .map_err(|error| End::Lost(error.to_string()))
    }
}
