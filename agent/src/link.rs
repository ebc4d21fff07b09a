//! The connection to one server: reports go up, and plans come down.

use std::collections::HashSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::{AgentMessage, NodePlan, NodeReport, ServerMessage};
use deuteron_tls::Stream;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::services::Shared;
use crate::{ServerUrl, Settings};

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A server that takes longer to accept, read or answer counts as gone.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

pub type Reports = watch::Receiver<Option<Arc<NodeReport>>>;
pub type Plans = watch::Sender<Option<NodePlan>>;

#[derive(Debug, thiserror::Error)]
enum LinkError {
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
    #[error("its message cannot be read, so check that both run the same version: {0}")]
    Unreadable(#[from] serde_json::Error),
}

impl From<tungstenite::Error> for LinkError {
    fn from(error: tungstenite::Error) -> Self {
        match error {
            tungstenite::Error::Http(answer) if answer.status() == 403 => Self::Forbidden,
            other => Self::WebSocket(other),
        }
    }
}

/// What all of an agent's links share.
pub struct Common<'a> {
    pub settings: &'a Settings,
    pub plans: Plans,
    pub shared: &'a Shared,
    /// Only the link that holds this heeds its server. The others just report.
    pub lead: Mutex<()>,
    pub accepted: watch::Sender<HashSet<ServerUrl>>,
}

struct Link<'a> {
    common: &'a Common<'a>,
    server: &'a ServerUrl,
    socket: WebSocketStream<Box<dyn Stream>>,
    server_ip: IpAddr,
    /// Whether the server has answered with a plan.
    accepted: bool,
    lead: Option<MutexGuard<'a, ()>>,
    has_spoken: bool,
    is_confirming: bool,
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.common.accepted.send_if_modified(|accepted| accepted.remove(self.server));
        if self.lead.is_some() {
            self.common.shared.confirmed.send_replace(None);
        }
    }
}

pub async fn run(server: ServerUrl, mut reports: Reports, common: &Common<'_>) -> Infallible {
    let mut backoff = FIRST_BACKOFF;
    let mut last_problem = String::new();
    loop {
        // A connection must open with a report.
        if reports.wait_for(Option::is_some).await.is_err() {
            return std::future::pending().await;
        }
        let error = match timeout(TIMEOUT, Link::open(&server, common)).await {
            Err(_) => LinkError::Silent,
            Ok(Err(error)) => error,
            Ok(Ok(mut link)) => {
                let Err(error) = link.converse(&mut reports).await;
                if link.accepted {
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

impl<'a> Link<'a> {
    async fn open(server: &'a ServerUrl, common: &'a Common<'a>) -> Result<Self, LinkError> {
        let (stream, server_ip, url) = crate::membership::connect(server, common.settings).await?;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        let (socket, _) = client_async_with_config(url, stream, Some(config)).await?;
        Ok(Self {
            common,
            server,
            socket,
            server_ip,
            accepted: false,
            lead: None,
            has_spoken: false,
            is_confirming: false,
        })
    }

    async fn converse(&mut self, reports: &mut Reports) -> Result<Infallible, LinkError> {
        let Common { settings, shared, lead, .. } = self.common;
        let [mut heartbeats, mut pings] = [settings.heartbeat_interval, PING_INTERVAL].map(|period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        let mut last_heard = Instant::now();
        let mut sent = None;
        let mut wishes = shared.asked.subscribe();
        let mut statuses = shared.appliances.statuses.subscribe();
        if !statuses.borrow().is_empty() {
            statuses.mark_changed();
        }
        loop {
            let newest = reports.borrow_and_update().clone();
            if let Some(report) = newest.as_ref().filter(|_| newest != sent) {
                self.tell(&AgentMessage::Report(NodeReport::clone(report))).await?;
                sent.clone_from(&newest);
            }
            tokio::select! {
                Ok(()) = reports.changed() => {}
                lead = lead.lock(), if self.accepted && self.lead.is_none() => {
                    self.lead = Some(lead);
                    self.tell(&AgentMessage::Resend).await?;
                }
                Ok(()) = statuses.changed(), if sent.is_some() => {
                    let all = statuses.borrow_and_update().clone();
                    self.tell(&AgentMessage::Appliances(all)).await?;
                }
                // One at a time, however many guests call.
                Ok(()) = wishes.changed(), if self.lead.is_some() && !self.is_confirming => {
                    let wish = *wishes.borrow_and_update();
                    self.is_confirming = true;
                    self.tell(&AgentMessage::Confirm(wish)).await?;
                }
                // The WebSocket library traces whole messages, and plans hold pre-shared keys.
                message = self.socket.next().with_subscriber(Dispatch::none()) => {
                    last_heard = Instant::now();
                    self.hear(message.ok_or(LinkError::Closed)??)?;
                }
                // An agent that cannot see its switch should not look alive.
                _ = heartbeats.tick(), if newest.is_some() => {
                    self.tell(&AgentMessage::Heartbeat).await?;
                    if !statuses.borrow().is_empty() {
                        statuses.mark_changed();
                    }
                }
                _ = pings.tick() => self.send(Message::Ping(Default::default())).await?,
                () = sleep_until(last_heard + TIMEOUT) => return Err(LinkError::Silent),
            }
        }
    }

    fn hear(&mut self, message: Message) -> Result<(), LinkError> {
        let message = match message {
            Message::Text(text) => serde_json::from_str(&text)?,
            Message::Close(_) => return Err(LinkError::Closed),
            _ => return Ok(()),
        };
        if let ServerMessage::Refused { reason } = message {
            return Err(LinkError::Refused(reason));
        }
        // A link that leads from the start has missed nothing.
        if !std::mem::replace(&mut self.has_spoken, true) {
            self.lead = self.common.lead.try_lock().ok();
        }
        if matches!(message, ServerMessage::Plan(_)) && !std::mem::replace(&mut self.accepted, true) {
            self.common.accepted.send_modify(|accepted| drop(accepted.replace(self.server.clone())));
            tracing::info!("connected to the server at {} as {}", self.server, self.common.settings.host);
        }
        if self.lead.is_some() {
            self.heed(message);
        }
        Ok(())
    }

    fn heed(&mut self, message: ServerMessage) {
        let Common { plans, shared, .. } = self.common;
        match message {
            ServerMessage::Names(names) => {
                shared.directory.send_modify(|directory| directory.follow_names(names))
            }
            ServerMessage::Services(mut update) => {
                shared.appliances.follow(update.is_whole, std::mem::take(&mut update.appliances));
                shared.directory.send_modify(|directory| directory.follow_services(update))
            }
            ServerMessage::Current(wish) => {
                self.is_confirming = false;
                shared.confirmed.send_replace(Some(wish));
            }
            ServerMessage::Plan(mut plan) => {
                for controller in plan.controllers.iter_mut().filter(|address| address.ip().is_unspecified())
                {
                    controller.set_ip(self.server_ip);
                }
                plans.send_if_modified(|known| known.replace(plan.clone()) != Some(plan));
                if shared.confirmed.borrow().is_none() {
                    shared.confirmed.send_replace(Some(0));
                }
            }
            ServerMessage::Mark(mark) => drop(shared.mark.send_replace(Some(mark))),
            ServerMessage::Refused { .. } => {}
        }
    }

    async fn tell(&mut self, message: &AgentMessage) -> Result<(), LinkError> {
        self.send(Message::text(serde_json::to_string(message)?)).await
    }

    async fn send(&mut self, message: Message) -> Result<(), LinkError> {
        Ok(timeout(TIMEOUT, self.socket.send(message)).await.map_err(|_| LinkError::Silent)??)
    }
}
