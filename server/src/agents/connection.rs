//! One agent's WebSocket.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use deuteron_protocol::{AgentMessage, Credential, NodeReport, ServerMessage};
use deuteron_topology::{Enrolment, LogPosition, Model};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::knowledge::Knowledge;
use super::planner::Planner;
use super::report;
use crate::Config;
use crate::access::Caller;
use crate::cloud::Cloud;
use crate::cluster::ClusterView;
use crate::plugins::appliances;
use crate::presence::{Challenge, Presence, Seat};
use deuteron_store::NOT_CONTINUED;

const MAX_MESSAGE: usize = 4 << 20;
const READ_BUFFER: usize = 8 << 10;
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Changes that come closer together than this reach an agent as one.
const PLAN_PAUSE: Duration = Duration::from_millis(20);
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

struct Endpoint {
    cloud: Cloud,
    presence: Arc<Presence>,
    planner: Mutex<Planner>,
    /// Rings when a node joins or is revoked.
    enrolments: watch::Sender<()>,
    openflow: SocketAddr,
    down_time: Duration,
}

/// Why a connection is over.
enum End {
    /// The agent is told the reason.
    Refused(String),
    Lost(String),
}

pub(crate) fn routes(cloud: Cloud, presence: Arc<Presence>, config: &Config) -> Router {
    let planner = Mutex::new(Planner::new(config.dns_domain.clone(), cloud.registry.hooks().to_vec()));
    let endpoint = Arc::new(Endpoint {
        cloud,
        presence,
        planner,
        enrolments: watch::Sender::default(),
        openflow: config.openflow,
        down_time: config.agent_down_time,
    });
    tokio::spawn(follow(
        Arc::downgrade(&endpoint),
        endpoint.cloud.store.watch(),
        endpoint.cloud.cluster.view.clone(),
    ));
    Router::new().route("/agent", get(upgrade)).with_state(endpoint)
}

async fn follow(
    endpoint: Weak<Endpoint>,
    mut models: watch::Receiver<Model>,
    mut view: watch::Receiver<ClusterView>,
) {
    let (mut before, mut reports_before) = (models.borrow().clone(), Model::default());
    loop {
        tokio::select! {
            changed = models.changed() => if changed.is_err() { return },
            Ok(()) = view.changed() => {}
        }
        let Some(endpoint) = endpoint.upgrade() else { return };
        // Any server may have deleted a node. A report is published only once its node is stored.
        let reports = endpoint.presence.reports().borrow().clone();
        let model = models.borrow().clone();
        let reported = reports.changes_since(&reports_before).filter_map(|change| change.after?.downcast());
        let changed = model.changes_since(&before).filter_map(|change| change.record.id());
        let deleted = reported.map(NodeReport::node).chain(changed).filter(|&node| model.get(node).is_none());
        deleted.for_each(|node| endpoint.presence.forget(node));
        if model.changes_since(&before).any(|change| change.record.id::<Enrolment>().is_some()) {
            endpoint.enrolments.send_replace(());
        }
        (before, reports_before) = (model, reports);
        drop(endpoint.current_planner());
        drop(endpoint);
        tokio::time::sleep(PLAN_PAUSE).await;
    }
}

async fn upgrade(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(credential): Extension<Credential>,
    upgrade: WebSocketUpgrade,
) -> Response {
    let upgrade =
        upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE).read_buffer_size(READ_BUFFER);
    upgrade.on_upgrade(async move |mut socket| {
        let mut host = String::new();
        let Err(end) = endpoint.converse(&mut socket, &credential, &mut host).await;
        match end {
            End::Lost(reason) => tracing::info!(host, "an agent's connection ended: {reason}"),
            End::Refused(reason) => {
                tracing::warn!(host, "refused an agent: {reason}");
                if send(&mut socket, encode(&ServerMessage::Refused { reason })).await.is_ok() {
                    drop(send(&mut socket, Message::Close(None)).await);
                }
            }
        }
    })
}

impl Endpoint {
    async fn converse(
        &self,
        socket: &mut WebSocket,
        credential: &Credential,
        host: &mut String,
    ) -> Result<std::convert::Infallible, End> {
        let report = first_report(socket).await?;
        report::validate(&report).map_err(End::Refused)?;
        host.clone_from(&report.host);
        let mut enrolments = self.enrolments.subscribe();
        let check = || credential.check_for(host, &self.cloud.store.snapshot()).map_err(End::Refused);
        check()?;
        self.check_mark(report.log_position).await?;
        let mut seat = self.presence.claim(report.node()).await.ok_or_else(|| {
            End::Refused(format!("a running agent already has the host name {host}; give each node its own"))
        })?;
        self.accept(&seat, report, true).await?;
        let mut wanted = self.current_planner().subscribe(seat.node());
        let mut known = Knowledge::default();
        let mut told = self.tell_mark(socket, None).await?;
        inform(socket, &mut wanted, &mut known).await?;
        tracing::info!(host, "an agent connected");

        let mut challenges: Vec<Challenge> = Vec::new();
        let mut deadline = Instant::now() + self.down_time;
        loop {
            let message = tokio::select! {
                message = receive(socket, deadline) => message?,
                challenge = seat.challenges.recv() => {
                    challenges.retain(|challenge| !challenge.is_closed());
                    challenges.push(challenge.ok_or(End::Lost("it was replaced or deleted, or the server is stopping".into()))?);
                    send(socket, Message::Ping(Bytes::new())).await?;
                    continue;
                }
                Ok(()) = enrolments.changed() => {
                    check()?;
                    continue;
                }
                Ok(()) = wanted.changed() => {
                    inform(socket, &mut wanted, &mut known).await?;
                    continue;
                }
            };
            if matches!(message, Message::Pong(_)) {
                challenges.drain(..).for_each(|challenge| _ = challenge.send(()));
            }
            // An agent that has lost its switch still pings, so pings are no sign of life.
            let Some(message) = decode(&message)? else { continue };
            deadline = Instant::now() + self.down_time;
            seat.note_heartbeat();
            match message {
                AgentMessage::Heartbeat => told = self.tell_mark(socket, told).await?,
                AgentMessage::Appliances(statuses) => {
                    appliances::hear(&self.cloud, seat.node(), statuses).await
                }
                AgentMessage::Resend => {
                    known = Knowledge::default();
                    told = self.tell_mark(socket, None).await?;
                    inform(socket, &mut wanted, &mut known).await?;
                }
                AgentMessage::Confirm(number) => {
                    drop(self.cloud.cluster.catch_up().await);
                    drop(self.current_planner());
                    inform(socket, &mut wanted, &mut known).await?;
                    send(socket, encode(&ServerMessage::Current(number))).await?;
                }
                AgentMessage::Report(report) => {
                    report::validate(&report).map_err(End::Refused)?;
                    if report.host != *host {
                        return Err(End::Refused(format!("this connection speaks only for {host}")));
                    }
                    self.accept(&seat, report, false).await?;
                }
            }
        }
    }

    /// The controller leaves a node alone until it has its report, so a refusal keeps its flows.
    async fn check_mark(&self, mark: Option<LogPosition>) -> Result<(), End> {
        match mark {
            Some(mark) if !self.cloud.store.continues(mark).await.map_err(End::Lost)? => {
                let revision = mark.revision.0;
                Err(End::Refused(format!(
                    "its switches are left as they are, for they have seen revision {revision}, and {NOT_CONTINUED}"
                )))
            }
            _ => Ok(()),
        }
    }

    async fn tell_mark(
        &self,
        socket: &mut WebSocket,
        told: Option<LogPosition>,
    ) -> Result<Option<LogPosition>, End> {
        let mark = self.cloud.store.position();
        if told != Some(mark) {
            send(socket, encode(&ServerMessage::LogPosition(mark))).await?;
        }
        Ok(Some(mark))
    }

    fn current_planner(&self) -> MutexGuard<'_, Planner> {
        let mut planner = self.planner.lock().unwrap_or_else(PoisonError::into_inner);
        planner.advance(self.cloud.store.snapshot());
        let (controllers, servers): (Vec<_>, _) =
            self.cloud.cluster.view.borrow().servers.iter().cloned().unzip();
        planner.direct_to(if controllers.is_empty() { vec![self.openflow] } else { controllers }, servers);
        planner
    }

    /// Most reports differ only in their ports, and cost no write. The first binds the ports that waited.
    async fn accept(&self, seat: &Seat, report: NodeReport, is_first: bool) -> Result<(), End> {
        seat.check_datapath_ids(&report).map_err(End::Refused)?;
        if is_first
            || self.cloud.store.snapshot().get(seat.node()).is_none_or(|node| node.facts != report.facts)
        {
            let (host, facts) = (report.host.clone(), report.facts.clone());
            let stored = self.cloud.write(Caller::system(), move |tx| report::store(tx, host, facts)).await;
            stored.map_err(|error| End::Lost(error.to_string()))?.map_err(End::Refused)?;
        }
        // A new mark is no news to the controller.
        seat.publish(NodeReport { log_position: None, ..report }).map_err(End::Refused)
    }
}

/// Sends the newest state, so a slow agent skips those in between.
async fn inform(
    socket: &mut WebSocket,
    wanted: &mut watch::Receiver<Knowledge>,
    known: &mut Knowledge,
) -> Result<(), End> {
    let newest = wanted.borrow_and_update().clone();
    for message in newest.messages_since(known) {
        send(socket, encode(&message)).await?;
    }
    *known = newest;
    Ok(())
}

async fn first_report(socket: &mut WebSocket) -> Result<NodeReport, End> {
    let deadline = Instant::now() + FIRST_REPORT_TIMEOUT;
    loop {
        if let Some(AgentMessage::Report(report)) = decode(&receive(socket, deadline).await?)? {
            return Ok(report);
        }
    }
}

async fn receive(socket: &mut WebSocket, deadline: Instant) -> Result<Message, End> {
    match timeout_at(deadline, socket.recv()).await {
        Err(_) => Err(End::Lost("it was silent for too long".into())),
        Ok(None | Some(Ok(Message::Close(_)))) => Err(End::Lost("it was closed".into())),
        Ok(Some(message)) => message.map_err(|error| End::Lost(error.to_string())),
    }
}

async fn send(socket: &mut WebSocket, message: Message) -> Result<(), End> {
    let sent = timeout(SEND_TIMEOUT, socket.send(message)).await;
    sent.map_err(|_| End::Lost("it stopped reading".into()))?.map_err(|error| End::Lost(error.to_string()))
}

fn encode(message: &ServerMessage) -> Message {
    Message::text(serde_json::to_string(message).expect("the protocol's types can always be written as JSON"))
}

fn decode(message: &Message) -> Result<Option<AgentMessage>, End> {
    let bytes: &[u8] = match message {
        Message::Text(text) => text.as_bytes(),
        Message::Binary(bytes) => bytes,
        _ => return Ok(None),
    };
    // The error's own text may quote the whole message.
    serde_json::from_slice(bytes).map(Some).map_err(|error| {
        End::Refused(format!("a message is not of this version's protocol: {:.200}", error.to_string()))
    })
}
