//! One agent's connection, from its first report until it ends.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deuteron_protocol::health::NodeHealth;
use deuteron_protocol::{AgentMessage, Credential, FEATURES, NodeReport, ServerMessage, Version};
use deuteron_store::NOT_CONTINUED;
use deuteron_topology::{LogPosition, Node};
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::connection_copies::Copies;
use super::desired::DesiredState;
use super::planner::Planner;
use super::report;
use super::socket::{End, Received, Socket};
use crate::Config;
use crate::access::Caller;
use crate::captures::CapturingAgent;
use crate::cloud::Cloud;
use crate::plugins::appliances;
use crate::presence::{AgentSession, AgentVersion, Challenge, Presence};

const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Agents ping every five seconds.
const SILENCE: Duration = Duration::from_secs(12);

/// What all connections share.
pub(super) struct Connections {
    cloud: Cloud,
    pub presence: Arc<Presence>,
    planner: Mutex<Planner>,
    /// Changes when a node joins or is revoked.
    pub enrolments: watch::Sender<()>,
    openflow: SocketAddr,
    down_time: Duration,
}

impl Connections {
    pub fn new(cloud: Cloud, presence: Arc<Presence>, config: &Config) -> Self {
        let (node_configs, jobs) = (cloud.registry.hooks().to_vec(), cloud.registry.hooks().to_vec());
        Self {
            planner: Mutex::new(Planner::new(
                node_configs,
                jobs,
                config.dns_domain.clone(),
                config.dhcp.clone(),
                config.flood_fanout,
            )),
            cloud,
            presence,
            enrolments: watch::Sender::default(),
            openflow: config.openflow,
            down_time: config.agent_down_time,
        }
    }

    pub async fn serve(
        &self,
        socket: &mut Socket,
        credential: &Credential,
        version: AgentVersion,
    ) -> Result<Infallible, End> {
        let (report, health) = self.first_report(socket, credential).await?;
        report::validate(&report).map_err(End::Refused)?;
        let host = &report.host.clone();
        socket.host.clone_from(host);
        let mut enrolments = self.enrolments.subscribe();
        let check = || credential.check_for(host, &self.cloud.store.snapshot()).map_err(End::Refused);
        check()?;
        self.check_position(&report).await?;
        let mut session = self.presence.claim(report.node(), version.clone()).await.ok_or_else(|| {
            End::Refused(format!("a running agent already has the host name {host}; give each node its own"))
        })?;
        health.into_iter().for_each(|health| session.note_health(health, self.down_time));
        let lacking = FEATURES.iter().filter(|feature| !feature.is_supported_by(&report.facts.capabilities));
        let missing_features = Vec::from_iter(lacking.map(|feature| feature.name())).join(",");
        self.accept(&session, report, true).await?;
        let mut desired = self.current_planner().subscribe(session.node());
        let mut sent = None;
        let mut sent_position = self.send_position(socket, None).await?;
        send_changes(socket, &mut desired, &mut sent).await?;
        tracing::info!(
            host,
            version = version.release,
            protocol_version = version.protocol.0,
            missing_features,
            "an agent connected"
        );

        let mut challenges: Vec<Challenge> = Vec::new();
        let mut copies = Copies::default();
        // An agent of version 1 would close the connection on hearing of a capture.
        let mut captures =
            (version.protocol > Version::V1).then(|| self.presence.captures.attach(session.node()));
        let mut deadline = Instant::now() + self.down_time;
        let (mut is_silent, mut silent_at) = (false, None);
        loop {
            // Set here, so that the time which this server spends on a message is not held against the agent.
            let silent_from = *silent_at.get_or_insert_with(|| Instant::now() + SILENCE);
            let message = tokio::select! {
                message = socket.receive(deadline) => message?,
                () = sleep_until(silent_from), if !is_silent => {
                    is_silent = true;
                    session.note_silence(true);
                    continue;
                }
                challenge = session.challenges.recv() => {
                    challenges.retain(|challenge| !challenge.is_closed());
                    challenges.push(challenge.ok_or(End::Lost("it was replaced or deleted, or the server is stopping".into()))?);
                    socket.ping().await?;
                    continue;
                }
                Ok(()) = enrolments.changed() => {
                    check()?;
                    continue;
                }
                Some(Some(wanted)) = OptionFuture::from(captures.as_mut().map(CapturingAgent::changed)) => {
                    socket.send(&ServerMessage::Captures(wanted)).await?;
                    continue;
                }
                Ok(()) = desired.changed() => {
                    send_changes(socket, &mut desired, &mut sent).await?;
                    continue;
                }
            };
            silent_at = None;
            if std::mem::take(&mut is_silent) {
                session.note_silence(false);
            }
            // An agent of version 1 that has lost its switch still pings, so only a message is a sign of life.
            let message = match message {
                Received::Message(message) => message,
                Received::Ping => continue,
                Received::Pong => {
                    challenges.drain(..).for_each(|challenge| _ = challenge.send(()));
                    continue;
                }
            };
            deadline = Instant::now() + self.down_time;
            session.note_heartbeat();
            match message {
                AgentMessage::Heartbeat => sent_position = self.send_position(socket, sent_position).await?,
                AgentMessage::Health(health) => session.note_health(health.bounded().into(), self.down_time),
                AgentMessage::Appliances(statuses) => {
                    appliances::store_statuses(&self.cloud, session.node(), statuses).await
                }
                AgentMessage::Connections(batch) => copies.take(&self.cloud, session.node(), batch).await,
                AgentMessage::Copied { rounds, batches } => {
                    copies.finish(&self.cloud, session.node(), rounds, batches).await
                }
                AgentMessage::Captured { id, batch } => {
                    _ = captures.as_ref().and_then(|it| it.take(id, batch))
                }
                AgentMessage::Resend => {
                    sent = None;
                    sent_position = self.send_position(socket, None).await?;
                    send_changes(socket, &mut desired, &mut sent).await?;
                }
                AgentMessage::Confirm(number) => {
                    drop(self.cloud.cluster.catch_up().await);
                    drop(self.current_planner());
                    send_changes(socket, &mut desired, &mut sent).await?;
                    socket.send(&ServerMessage::Current(number)).await?;
                }
                AgentMessage::Report(report) => {
                    report::validate(&report).map_err(End::Refused)?;
                    if report.host != *host {
                        return Err(End::Refused(format!("this connection speaks only for {host}")));
                    }
                    self.accept(&session, report, false).await?;
                }
            }
        }
    }

    /// A known node's agent that says why it has no report may wait for as long as it pings.
    async fn first_report(
        &self,
        socket: &mut Socket,
        credential: &Credential,
    ) -> Result<(NodeReport, Option<Arc<NodeHealth>>), End> {
        let (mut deadline, mut health) = (Instant::now() + FIRST_REPORT_TIMEOUT, None::<Arc<NodeHealth>>);
        loop {
            let received = socket.receive(deadline).await?;
            let is_new = match received {
                Received::Message(AgentMessage::Report(report)) => return Ok((report, health)),
                Received::Message(AgentMessage::Health(new)) => {
                    health = Some(new.bounded().into());
                    true
                }
                _ => false,
            };
            let (Some(health), model) = (&health, self.cloud.store.snapshot()) else { continue };
            credential.check_for(&health.host, &model).map_err(End::Refused)?;
            if let Some(node) = model.get(Node::id_of(&health.host)) {
                deadline = Instant::now() + SILENCE;
                if is_new {
                    self.presence.note_waiting(node.id, health);
                }
            }
        }
    }

    /// The controller leaves a node alone until it has its report, so a refusal keeps its flows.
    async fn check_position(&self, report: &NodeReport) -> Result<(), End> {
        if self.cloud.continuity.check(report.node(), report.log_position).await.map_err(End::Lost)? {
            return Ok(());
        }
        let revision = report.log_position.map_or(0, |position| position.revision.0);
        Err(End::Refused(format!(
            "its switches are left as they are, because they have seen revision {revision}, and {NOT_CONTINUED}"
        )))
    }

    async fn send_position(
        &self,
        socket: &mut Socket,
        sent_position: Option<LogPosition>,
    ) -> Result<Option<LogPosition>, End> {
        let position = self.cloud.store.position();
        if sent_position != Some(position) {
            socket.send(&ServerMessage::LogPosition(position)).await?;
        }
        Ok(Some(position))
    }

    pub fn current_planner(&self) -> MutexGuard<'_, Planner> {
        let mut planner = self.planner.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = self.cloud.cluster.view.borrow().clone();
        let (controllers, servers): (Vec<_>, _) = cluster.servers.into_iter().unzip();
        planner.set_epochs(cluster.epochs);
        planner.set_servers(if controllers.is_empty() { vec![self.openflow] } else { controllers }, servers);
        planner.advance(self.cloud.store.snapshot());
        planner
    }

    /// Most reports differ only in their ports, and cost no write. The first binds the ports that waited.
    async fn accept(&self, session: &AgentSession, report: NodeReport, is_first: bool) -> Result<(), End> {
        session.check_datapath_ids(&report).map_err(End::Refused)?;
        if is_first
            || self.cloud.store.snapshot().get(session.node()).is_none_or(|node| node.facts != report.facts)
        {
            let (host, facts) = (report.host.clone(), report.facts.clone());
            let stored = self.cloud.write(Caller::system(), move |tx| report::store(tx, host, facts)).await;
            stored.map_err(|error| End::Lost(error.to_string()))?.map_err(End::Refused)?;
        }
        // The controller must not be woken for a new log position.
        session.publish(NodeReport { log_position: None, ..report }).map_err(End::Refused)
    }
}

/// Sends the newest state, so a slow agent skips those in between.
async fn send_changes(
    socket: &mut Socket,
    desired: &mut watch::Receiver<DesiredState>,
    sent: &mut Option<DesiredState>,
) -> Result<(), End> {
    let newest = desired.borrow_and_update().clone();
    for message in newest.messages_since(sent.as_ref()) {
        socket.send(&message).await?;
    }
    *sent = Some(newest);
    Ok(())
}
