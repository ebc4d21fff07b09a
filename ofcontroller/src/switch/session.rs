//! The life of one switch's connection: greet it, then follow the newest target.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use deuteron_openflow::{
    FlowFilter, FlowStats, Hello, Message, MultipartReply, MultipartRequest, PacketInFormat, PortDesc,
    PortReason, port,
};
use deuteron_topology::DatapathId;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tracing::Instrument;

use super::connection::{self, Connection, Outbox};
use super::install::{self, Installer};
use super::{Event, News, Packets, SessionError, Target};
use crate::compiler::Edits;
use crate::wiring::{SeenPort, SeenPorts};

const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const INSPECTION_PATIENCE: Duration = Duration::from_secs(30);
/// Lets flows match the ports of a first fragment (`OFPC_FRAG_NX_MATCH`).
const MATCH_FIRST_FRAGMENTS: u16 = 3;

/// The controller's hold on a session, which ends when this is dropped.
pub struct SessionHandle {
    pub serial: u64,
    target: watch::Sender<Option<Target>>,
    outbox: Outbox,
    inspector: Inspector,
}

impl SessionHandle {
    /// With `None` the switch keeps what it has.
    pub fn set_target(&self, target: Option<Target>) {
        self.target.send_replace(target);
    }

    /// Drops the messages if the switch is not keeping up.
    pub fn send(&self, messages: &[Message]) {
        self.outbox.send(messages);
    }

    pub fn inspector(&self) -> Inspector {
        self.inspector.clone()
    }
}

enum Inspection {
    Ports(oneshot::Sender<Vec<PortDesc>>),
    Flows(FlowFilter, oneshot::Sender<Vec<FlowStats>>),
    Drift(oneshot::Sender<Edits>),
}

/// Reads what a switch really holds, once it has been sent its newest target.
#[derive(Clone)]
pub struct Inspector(mpsc::Sender<Inspection>);

impl Inspector {
    pub async fn ports(&self) -> Result<Vec<PortDesc>, SessionError> {
        self.ask(Inspection::Ports).await
    }

    pub async fn flows(&self) -> Result<Vec<FlowStats>, SessionError> {
        self.flows_within(FlowFilter::default()).await
    }

    pub async fn flows_within(&self, filter: FlowFilter) -> Result<Vec<FlowStats>, SessionError> {
        self.ask(|answer| Inspection::Flows(filter, answer)).await
    }

    /// The edits that would make the switch hold its target.
    pub async fn drift(&self) -> Result<Edits, SessionError> {
        self.ask(Inspection::Drift).await
    }

    async fn ask<T>(
        &self,
        inspection: impl FnOnce(oneshot::Sender<T>) -> Inspection,
    ) -> Result<T, SessionError> {
        let (sender, answer) = oneshot::channel();
        let exchange = async {
            self.0.send(inspection(sender)).await.ok()?;
            answer.await.ok()
        };
        timeout(INSPECTION_PATIENCE, exchange)
            .await
            .map_err(|_| SessionError::Silent)?
            .ok_or(SessionError::Closed)
    }
}

pub async fn run(
    stream: TcpStream,
    serial: u64,
    events: mpsc::Sender<Event>,
    packets: Packets,
) -> Result<Infallible, SessionError> {
    let (mut connection, pump) = connection::open();
    let (ports, identity) = (watch::Sender::new(SeenPorts::new()), OnceLock::new());
    let intercept = |message| intercept(message, identity.get().copied(), &ports, &packets);
    let session = async {
        let datapath =
            timeout(GREETING_PATIENCE, greet(&mut connection)).await.map_err(|_| SessionError::Silent)??;
        identity.get_or_init(|| datapath);
        let session =
            Session { datapath, serial, events: &events, connection, installer: Installer::default() };
        session.run(ports.subscribe()).instrument(tracing::info_span!("switch", %datapath)).await
    };
    let ended = tokio::select! {
        ended = pump.run(stream, intercept) => ended,
        ended = session => ended,
    };
    if let Some(&datapath) = identity.get() {
        drop(events.send(Event { datapath, serial, news: News::Closed }).await);
    }
    ended
}

/// Follows the switch's ports in the order of the wire, and passes on packet-ins.
fn intercept(
    message: Message,
    datapath: Option<DatapathId>,
    ports: &watch::Sender<SeenPorts>,
    packets: &Packets,
) -> Option<Message> {
    let set = |port: &PortDesc, exists: bool| {
        let seen = SeenPort { name: port.name.clone(), is_live: port.state & PortDesc::LIVE != 0 };
        ports.send_if_modified(|ports| match exists && port.number < port::MAX {
            true => ports.insert(port.number, seen.clone()) != Some(seen),
            false => ports.remove(&port.number).is_some(),
        });
    };
    match message {
        Message::PacketIn(packet) => drop(packets.try_send((datapath?, packet))),
        Message::PortStatus { reason, port } => set(&port, reason != PortReason::Delete),
        Message::MultipartReply { body: MultipartReply::PortDesc(ref listed), .. } => {
            listed.iter().for_each(|port| set(port, true));
            return Some(message);
        }
        message => return Some(message),
    }
    None
}

async fn greet(connection: &mut Connection) -> Result<DatapathId, SessionError> {
    connection.outbox().send(&[Message::Hello(Hello::OPENFLOW_13)]);
    if !matches!(connection.receive().await?, (_, Message::Hello(hello)) if hello.speaks_openflow_13()) {
        return Err(SessionError::Protocol("the peer does not speak OpenFlow 1.3"));
    }
    let Message::FeaturesReply(features) = connection.call(&Message::FeaturesRequest).await? else {
        return Err(SessionError::Protocol("the switch did not say its datapath id"));
    };
    connection.send(&Message::SetConfig { flags: MATCH_FIRST_FRAGMENTS, miss_send_len: u16::MAX }).await?;
    connection.send(&Message::SetPacketInFormat(PacketInFormat::Nxt2)).await?;
    connection.dump(MultipartRequest::PortDesc).await?;
    Ok(DatapathId(features.datapath_id))
}

struct Session<'a> {
    datapath: DatapathId,
    serial: u64,
    events: &'a mpsc::Sender<Event>,
    connection: Connection,
    installer: Installer,
}

impl Session<'_> {
    async fn run(mut self, mut ports: watch::Receiver<SeenPorts>) -> Result<Infallible, SessionError> {
        let (target_sender, mut target) = watch::channel(None);
        let (inspector, mut inspections) = mpsc::channel(4);
        let (outbox, inspector) = (self.connection.outbox(), Inspector(inspector));
        let handle = SessionHandle { serial: self.serial, target: target_sender, outbox, inspector };
        let names = ports.borrow_and_update().clone();
        self.tell(News::Connected(handle, names)).await?;
        loop {
            tokio::select! {
                biased;
                Ok(()) = ports.changed() => {
                    let names = ports.borrow_and_update().clone();
                    self.tell(News::Ports(names)).await?;
                }
                Some(inspection) = inspections.recv() => {
                    self.follow(&mut target).await?;
                    self.inspect(inspection).await?;
                }
                changed = target.changed() => {
                    changed.map_err(|_| SessionError::Protocol("a newer connection of the same switch took over"))?;
                    self.follow(&mut target).await?;
                }
                received = self.connection.receive() => tracing::debug!(message = ?received?, "a switch spoke unasked"),
            }
        }
    }

    async fn follow(&mut self, target: &mut watch::Receiver<Option<Target>>) -> Result<(), SessionError> {
        let Some(Target { generation, program }) = target.borrow_and_update().clone() else { return Ok(()) };
        self.installer.install(&mut self.connection, program).await?;
        self.tell(News::Confirmed { generation, refused: self.installer.refusals() }).await
    }

    async fn inspect(&mut self, inspection: Inspection) -> Result<(), SessionError> {
        match inspection {
            Inspection::Ports(answer) => {
                let parts = self.connection.dump(MultipartRequest::PortDesc).await?.into_iter();
                let ports =
                    |part| if let MultipartReply::PortDesc(ports) = part { ports } else { Vec::new() };
                drop(answer.send(parts.flat_map(ports).collect()));
            }
            Inspection::Flows(filter, answer) => {
                drop(answer.send(install::flow_stats(&mut self.connection, filter).await?))
            }
            Inspection::Drift(answer) => {
                if let Some(program) = self.installer.installed() {
                    drop(answer.send(program.edits_from(install::held(&mut self.connection).await?)));
                }
            }
        }
        Ok(())
    }

    async fn tell(&self, news: News) -> Result<(), SessionError> {
        let event = Event { datapath: self.datapath, serial: self.serial, news };
        self.events.send(event).await.map_err(|_| SessionError::Closed)
    }
}
