//! The connection to one server: reports go up, and plans come down.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::health::NodeHealth;
use deuteron_protocol::{
    AgentMessage, Decoded, Epoch, Feature, HandshakeError, Hello, Message as _, NodePlan, NodeReport,
    ServerMessage, negotiate,
};
use deuteron_tls::Stream;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::capture::Captures;
use crate::state::{Reports, Shared};
use crate::{ServerUrl, Settings};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A server that takes longer to accept, read or answer counts as gone.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
enum SessionError {
    #[error("{0:#}")]
    Unreachable(#[from] anyhow::Error),
    #[error(transparent)]
    WebSocket(tungstenite::Error),
    #[error("it wants a certificate, so give this agent a token from `deuteron node token`")]
    Forbidden,
    #[error("it has been silent for {} s", TIMEOUT.as_secs())]
    Silent,
    #[error("it closed the connection")]
    Closed,
    #[error("it refused this agent: {0}")]
    Refused(String),
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error("its message cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
}

impl From<tungstenite::Error> for SessionError {
    fn from(error: tungstenite::Error) -> Self {
        match error {
            tungstenite::Error::Http(answer) if answer.status() == 403 => Self::Forbidden,
            other => Self::WebSocket(other),
        }
    }
}

/// The servers that have answered with a plan, each with the epoch under which it holds the node's lease.
pub type Accepted = HashMap<ServerUrl, Option<Epoch>>;

/// What all of an agent's sessions share.
pub struct Common<'a> {
    pub settings: &'a Settings,
    pub features: Vec<&'static dyn Feature>,
    pub plans: watch::Sender<Option<NodePlan>>,
    pub shared: &'a Shared,
    /// The session that holds this applies what its server sends. The others only report.
    pub primary: Mutex<()>,
    pub accepted: watch::Sender<Accepted>,
}

struct Session<'a> {
    common: &'a Common<'a>,
    server: &'a ServerUrl,
    socket: WebSocketStream<Box<dyn Stream>>,
    server_ip: IpAddr,
    /// The last message or key that this agent did not know, so that it is logged once.
    last_unknown: String,
    /// Whether the server has answered with a plan.
    accepted: bool,
    primary: Option<MutexGuard<'a, ()>>,
    has_received: bool,
    is_confirming: bool,
    captures: Captures,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.common.accepted.send_if_modified(|accepted| accepted.remove(self.server).is_some());
        self.step_down();
    }
}

pub async fn run(server: ServerUrl, mut reports: Reports, common: &Common<'_>) -> Infallible {
    let mut backoff = FIRST_BACKOFF;
    let mut last_problem = String::new();
    let mut health = common.shared.health.subscribe();
    loop {
        // A connection opens with a report, or with the reason why there is none.
        tokio::select! {
            true = async { reports.wait_for(Option::is_some).await.is_ok() } => {}
            _ = async { drop(health.wait_for(NodeHealth::lacks_switch).await) } => {}
        }
        let error = match timeout(TIMEOUT, Session::open(&server, &reports, common)).await {
            Err(_) => SessionError::Silent,
            Ok(Err(error)) => error,
            Ok(Ok(mut session)) => {
                let Err(error) = session.run(&mut reports).await;
                if session.accepted {
                    backoff = FIRST_BACKOFF;
                    last_problem.clear();
                }
                error
            }
        };
        let problem = error.to_string();
        if problem != last_problem {
            tracing::warn!("the server at {server}: {problem}; trying again until it answers");
            last_problem = problem;
        }
        // The jitter keeps a cloud's agents from returning all at once.
        sleep(backoff.mul_f64(rand::random_range(0.5..1.0))).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// Whether no other server has a newer lease. One that is frozen, or cut off from the database, loses its lease.
fn is_preferred(server: &ServerUrl, accepted: &Accepted) -> bool {
    let own = accepted.get(server).copied().flatten();
    !accepted.values().flatten().any(|other| own.is_none_or(|own| other.is_after(own)))
}

impl<'a> Session<'a> {
    async fn open(
        server: &'a ServerUrl,
        reports: &Reports,
        common: &'a Common<'a>,
    ) -> Result<Self, SessionError> {
        let (stream, server_ip, url) = crate::enrolment::connect(server, common.settings).await?;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        let (own, mut request) = (Hello::of_agent(), url.into_client_request()?);
        for (name, value) in own.headers() {
            request
                .headers_mut()
                .insert(name, HeaderValue::try_from(value).map_err(tungstenite::Error::from)?);
        }
        let (socket, response) = client_async_with_config(request, stream, Some(config)).await?;
        let peer = Hello::from_headers(|name| response.headers().get(name).map(HeaderValue::as_bytes))?;
        negotiate(&own, &peer)?;
        Ok(Self {
            common,
            server,
            socket,
            server_ip,
            last_unknown: String::new(),
            accepted: false,
            primary: None,
            has_received: false,
            is_confirming: false,
            captures: Captures::new(reports.clone()),
        })
    }

    async fn run(&mut self, reports: &mut Reports) -> Result<Infallible, SessionError> {
        let Common { settings, shared, primary, .. } = self.common;
        let [mut heartbeats, mut pings] = [settings.heartbeat_interval, PING_INTERVAL].map(|period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        let mut last_received = Instant::now();
        let mut sent = None;
        let mut health = shared.health.subscribe();
        health.mark_changed();
        let mut barriers = shared.barrier_requested.subscribe();
        let mut accepted = self.common.accepted.subscribe();
        let mut statuses = shared.appliances.statuses.subscribe();
        if !statuses.borrow().is_empty() {
            statuses.mark_changed();
        }
        loop {
            let newest = reports.borrow_and_update().clone();
            if let Some(report) = newest.as_ref().filter(|_| newest != sent) {
                self.send_message(AgentMessage::Report(NodeReport::clone(report))).await?;
                sent.clone_from(&newest);
            }
            let is_preferred = is_preferred(self.server, &accepted.borrow_and_update());
            if !is_preferred {
                self.step_down();
            }
            tokio::select! {
                Ok(()) = reports.changed() => {}
                Ok(()) = accepted.changed() => {}
                Ok(()) = health.changed() => {
                    let health = NodeHealth { host: settings.host.clone(), ..health.borrow_and_update().clone() };
                    self.send_message(AgentMessage::Health(health)).await?;
                }
                primary = primary.lock(), if is_preferred && self.accepted && self.primary.is_none() => {
                    self.primary = Some(primary);
                    self.send_message(AgentMessage::Resend).await?;
                }
                Ok(()) = statuses.changed(), if sent.is_some() => {
                    let all = statuses.borrow_and_update().clone();
                    self.send_message(AgentMessage::Appliances(all)).await?;
                }
                Some(message) = shared.outbox.next(), if self.primary.is_some() => self.send_message(message).await?,
                Some(message) = self.captures.next() => self.send_message(message).await?,
                // One at a time, however many guests ask.
                Ok(()) = barriers.changed(), if self.primary.is_some() && !self.is_confirming => {
                    let barrier = *barriers.borrow_and_update();
                    self.is_confirming = true;
                    self.send_message(AgentMessage::Confirm(barrier)).await?;
                }
                // The WebSocket library traces whole messages, and plans hold pre-shared keys.
                message = self.socket.next().with_subscriber(Dispatch::none()) => {
                    last_received = Instant::now();
                    self.receive(message.ok_or(SessionError::Closed)??)?;
                }
                _ = heartbeats.tick(), if sent.is_some() => {
                    self.send_message(AgentMessage::Heartbeat).await?;
                    if !statuses.borrow().is_empty() {
                        statuses.mark_changed();
                    }
                }
                _ = pings.tick() => self.send(Message::Ping(Default::default())).await?,
                () = sleep_until(last_received + TIMEOUT) => return Err(SessionError::Silent),
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<(), SessionError> {
        let mut message = match message {
            Message::Text(text) => match ServerMessage::decode(text.as_bytes())? {
                Decoded::Known(message) => message,
                Decoded::Unknown(name) => {
                    self.warn_of_unknown(name);
                    return Ok(());
                }
            },
            Message::Close(_) => return Err(SessionError::Closed),
            _ => return Ok(()),
        };
        if let ServerMessage::Refused { reason } = message {
            return Err(SessionError::Refused(reason));
        }
        if let ServerMessage::Captures(wanted) = message {
            self.captures.set(wanted);
            return Ok(());
        }
        // A session that is primary from the start has missed nothing, and needs no resend.
        if !std::mem::replace(&mut self.has_received, true) {
            self.primary = self.common.primary.try_lock().ok();
        }
        if let ServerMessage::Plan(plan) = &mut message {
            let epoch = plan.epoch.take();
            self.common
                .accepted
                .send_if_modified(|all| all.insert(self.server.clone(), epoch) != Some(epoch));
            if !std::mem::replace(&mut self.accepted, true) {
                tracing::info!("connected to the server at {} as {}", self.server, self.common.settings.host);
            }
        }
        if self.primary.is_some() {
            self.apply(message);
        }
        Ok(())
    }

    fn apply(&mut self, message: ServerMessage) {
        let Common { features, plans, shared, .. } = self.common;
        match message {
            ServerMessage::Names(names) => {
                shared.directory.send_modify(|directory| directory.apply_names(names))
            }
            ServerMessage::Services(mut update) => {
                shared.appliances.apply(update.is_full, std::mem::take(&mut update.appliances));
                shared.directory.send_modify(|directory| directory.apply_services(update))
            }
            ServerMessage::Current(barrier) => {
                self.is_confirming = false;
                shared.barrier_confirmed.send_replace(Some(barrier));
            }
            ServerMessage::Plan(mut plan) => {
                self.warn_of_unknown(plan.features.unknown_keys(features.iter().copied()).join(", "));
                for controller in plan.controllers.iter_mut().filter(|address| address.ip().is_unspecified())
                {
                    controller.set_ip(self.server_ip);
                }
                plans.send_if_modified(|known| known.replace(plan.clone()) != Some(plan));
                if shared.barrier_confirmed.borrow().is_none() {
                    shared.barrier_confirmed.send_replace(Some(0));
                }
            }
            ServerMessage::LogPosition(log_position) => {
                shared.log_position.send_replace(Some(log_position));
            }
            ServerMessage::Refused { .. } | ServerMessage::Captures(_) => {}
        }
    }

    fn step_down(&mut self) {
        if self.primary.take().is_some() {
            self.is_confirming = false;
            self.common.shared.barrier_confirmed.send_replace(None);
        }
    }

    fn warn_of_unknown(&mut self, name: String) {
        if !name.is_empty() && name != self.last_unknown {
            tracing::warn!(
                "ignoring {name:.200} from the server at {}, which runs a later release",
                self.server
            );
            self.last_unknown = name;
        }
    }

    async fn send_message(&mut self, message: AgentMessage) -> Result<(), SessionError> {
        self.send(Message::text(message.encode())).await
    }

    async fn send(&mut self, message: Message) -> Result<(), SessionError> {
        Ok(timeout(TIMEOUT, self.socket.send(message)).await.map_err(|_| SessionError::Silent)??)
    }
}
