//! Sets up a switch's connection, and runs its session beside the socket's I/O.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use deuteron_openflow::{
    Message, MultipartReply, MultipartRequest, PacketInFormat, PortDesc, PortReason, Role, port,
};
use deuteron_protocol::{DatapathId, Epoch, SwitchConnection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::Instrument;

use super::connection;
use super::connection::Connection;
use super::drift::DriftDetector;
use super::error::SessionError;
use super::event::{Event, EventKind, SessionContext};
use super::monitor::FlowMonitor;
use super::session::Session;
use crate::port_map::{PortState, PortStates};

/// A handshake takes several round trips, and may share the server with those of a whole cloud.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Lets flows match the ports of a first fragment (`OFPC_FRAG_NX_MATCH`).
const MATCH_FIRST_FRAGMENTS: u16 = 3;

pub async fn run(
    SwitchConnection { stream, credential, .. }: SwitchConnection<impl AsyncRead + AsyncWrite>,
    serial: u64,
    context: &SessionContext,
) -> Result<Infallible, SessionError> {
    let (mut connection, transport) = connection::open();
    let (ports, identity, monitor) =
        (watch::Sender::new(PortStates::new()), OnceLock::new(), FlowMonitor::new());
    let (demote, demoted) = watch::channel(Epoch::default());
    let intercept = |message| match monitor.observe(message)? {
        Message::RoleStatus { role: Role::Slave, generation_id, .. } => {
            demote.send_replace(Epoch(generation_id));
            None
        }
        message => intercept(message, identity.get().copied(), &ports, context),
    };
    let session = async {
        let greeting = timeout(HANDSHAKE_TIMEOUT, handshake(&mut connection, context.drift_grace));
        let (datapath, drift) = greeting.await.map_err(|_| SessionError::Silent)??;
        super::admission::wait(datapath, &credential, context.feed.clone()).await?;
        identity.get_or_init(|| datapath);
        let session = Session::new((datapath, serial), context, connection, drift, monitor.clone(), demoted);
        session.run(credential, ports.subscribe()).instrument(tracing::info_span!("switch", %datapath)).await
    };
    let ended = tokio::select! {
        ended = transport.run(stream, intercept) => ended,
        ended = session => ended,
    };
    if let Some(&datapath) = identity.get() {
        drop(context.events.send(Event { datapath, serial, kind: EventKind::Closed }).await);
    }
    ended
}

/// Follows the switch's ports in the order of its messages, and passes on packet-ins.
fn intercept(
    message: Message,
    datapath: Option<DatapathId>,
    ports: &watch::Sender<PortStates>,
    SessionContext { packets, metrics, .. }: &SessionContext,
) -> Option<Message> {
    let set = |port: &PortDesc, exists: bool| {
        let seen = PortState {
            name: port.name.clone(),
            is_live: port.state & PortDesc::LIVE != 0,
            is_blocked: port.config & (PortDesc::NO_RECV | PortDesc::NO_FWD) != 0,
        };
        ports.send_if_modified(|ports| match exists && port.number < port::MAX {
            true => ports.insert(port.number, seen.clone()) != Some(seen),
            false => ports.remove(&port.number).is_some(),
        });
    };
    match message {
        Message::PacketIn(packet) => {
            if !packets.push(datapath?, packet) {
                metrics.packet_ins_dropped.inc();
            }
        }
        Message::PortStatus { reason, port } => set(&port, reason != PortReason::Delete),
        Message::MultipartReply { body: MultipartReply::PortDesc(ref listed), .. } => {
            listed.iter().for_each(|port| set(port, true));
            return Some(message);
        }
        message => return Some(message),
    }
    None
}

async fn handshake(
    connection: &mut Connection,
    drift_grace: Duration,
) -> Result<(DatapathId, DriftDetector), SessionError> {
    let datapath = connection.handshake().await?;
    connection.send(&Message::SetConfig { flags: MATCH_FIRST_FRAGMENTS, miss_send_len: u16::MAX }).await?;
    connection.send(&Message::SetPacketInFormat(PacketInFormat::Nxt2)).await?;
    connection.dump(MultipartRequest::PortDesc).await?;
    Ok((datapath, DriftDetector::start(connection, drift_grace).await?))
}
