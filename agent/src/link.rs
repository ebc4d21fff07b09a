//! The connection to the server: reports go up, and plans come down.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use deuteron_tls::Stream;
use deuteron_topology::{AgentMessage, NodePlan, NodeReport, ServerMessage};
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, Message};
use tokio_tungstenite::{WebSocketStream, client_async_with_config};

use crate::Settings;
use crate::services::Shared;

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// A server that takes longer to accept, read or answer counts as gone.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

type Reports = watch::Receiver<Option<Arc<NodeReport>>>;
type Plans = watch::Sender<Option<NodePlan>>;

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    WebSocket(#[from] tungstenite::Error),
    #[error("it has been silent for {} s", PATIENCE.as_secs())]
    Silent,
    #[error("it closed the connection")]
    Closed,
    #[error("it refused this agent: {0}")]
    Refused(String),
    #[error("its message cannot be read, so check that both run the same version: {0}")]
    Unreadable(#[from] serde_json::Error),
}

struct Link {
    socket: WebSocketStream<Box<dyn Stream>>,
    server_ip: IpAddr,
    /// Whether the server has answered with a plan.
    accepted: bool,
    is_confirming: bool,
}

pub async fn run(settings: &Settings, mut reports: Reports, plans: Plans, shared: &Shared) -> Infallible {
    let mut backoff = FIRST_BACKOFF;
    let mut last_problem = String::new();
    loop {
        // A connection must open with a report.
        if reports.wait_for(Option::is_some).await.is_err() {
            return std::future::pending().await;
        }
        let error = match timeout(PATIENCE, Link::open(settings)).await {
            Err(_) => LinkError::Silent,
            Ok(Err(error)) => error,
            Ok(Ok(mut link)) => {
                let Err(error) = link.converse(settings, &mut reports, &plans, shared).await;
                shared.confirmed.send_replace(None);
                if link.accepted {
                    backoff = FIRST_BACKOFF;
                    last_problem.clear();
                }
                error
            }
        };
        let problem = error.to_string();
        if problem != last_problem {
            tracing::warn!("the server at {}: {problem}; trying again until it answers", settings.server);
            last_problem = problem;
        }
        // The jitter keeps a cloud's agents from returning all at once.
        sleep(backoff.mul_f64(rand::random_range(0.5..1.0))).await;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

impl Link {
    async fn open(Settings { server, server_tls, .. }: &Settings) -> Result<Self, LinkError> {
        let stream = TcpStream::connect(server.address()).await?;
        stream.set_nodelay(true)?;
        let server_ip = stream.peer_addr()?.ip();
        let stream = server_tls.secure(server.address().0, stream).await?;
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES));
        let (socket, _) = client_async_with_config(server.websocket(), stream, Some(config)).await?;
        Ok(Self { socket, server_ip, accepted: false, is_confirming: false })
    }

    async fn converse(
        &mut self,
        settings: &Settings,
        reports: &mut Reports,
        plans: &Plans,
        shared: &Shared,
    ) -> Result<Infallible, LinkError> {
        let [mut heartbeats, mut pings] = [settings.heartbeat_interval, PING_INTERVAL].map(|period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        let mut last_heard = Instant::now();
        let mut sent = None;
        let mut wishes = shared.asked.subscribe();
        loop {
            let newest = reports.borrow_and_update().clone();
            if let Some(report) = newest.as_ref().filter(|_| newest != sent) {
                self.tell(&AgentMessage::Report(NodeReport::clone(report))).await?;
                sent.clone_from(&newest);
            }
            tokio::select! {
                Ok(()) = reports.changed() => {}
                // One at a time, however many guests call.
                Ok(()) = wishes.changed(), if !self.is_confirming => {
                    let wish = *wishes.borrow_and_update();
                    self.is_confirming = true;
                    self.tell(&AgentMessage::Confirm(wish)).await?;
                }
                message = self.socket.next() => {
                    last_heard = Instant::now();
                    self.hear(message.ok_or(LinkError::Closed)??, settings, plans, shared)?;
                }
                // An agent that cannot see its switch should not look alive.
                _ = heartbeats.tick(), if newest.is_some() => self.tell(&AgentMessage::Heartbeat).await?,
                _ = pings.tick() => self.send(Message::Ping(Default::default())).await?,
                () = sleep_until(last_heard + PATIENCE) => return Err(LinkError::Silent),
            }
        }
    }

    fn hear(
        &mut self,
        message: Message,
        settings: &Settings,
        plans: &Plans,
        shared: &Shared,
    ) -> Result<(), LinkError> {
        let mut plan = match message {
            Message::Text(text) => match serde_json::from_str(&text)? {
                ServerMessage::Plan(plan) => plan,
                ServerMessage::Names(names) => {
                    shared.directory.send_modify(|directory| directory.follow_names(names));
                    return Ok(());
                }
                ServerMessage::Current(wish) => {
                    self.is_confirming = false;
                    shared.confirmed.send_replace(Some(wish));
                    return Ok(());
                }
                ServerMessage::Refused { reason } => return Err(LinkError::Refused(reason)),
            },
            Message::Close(_) => return Err(LinkError::Closed),
            _ => return Ok(()),
        };
        for controller in plan.controllers.iter_mut().filter(|address| address.ip().is_unspecified()) {
            controller.set_ip(self.server_ip);
        }
        shared.directory.send_modify(|directory| directory.follow_plan(std::mem::take(&mut plan.services)));
        plans.send_if_modified(|known| known.replace(plan.clone()) != Some(plan));
        if !std::mem::replace(&mut self.accepted, true) {
            shared.confirmed.send_replace(Some(0));
            tracing::info!("connected to the server at {} as {}", settings.server, settings.host);
        }
        Ok(())
    }

    async fn tell(&mut self, message: &AgentMessage) -> Result<(), LinkError> {
        self.send(Message::text(serde_json::to_string(message)?)).await
    }

    async fn send(&mut self, message: Message) -> Result<(), LinkError> {
        Ok(timeout(PATIENCE, self.socket.send(message)).await.map_err(|_| LinkError::Silent)??)
    }
}
