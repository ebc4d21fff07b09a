//! The life of one switch's connection: greet it, then follow the newest target.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deuteron_openflow::{
    Message, MultipartReply, MultipartRequest, PacketInFormat, PortDesc, PortReason, Role, port,
};
use deuteron_protocol::{Arrival, ControllerRole, Credential, DatapathId, Epoch};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout};
use tracing::Instrument;

use super::cause::{Cause, Causes, Step};
use super::connection::{self, Connection, Outbox};
use super::drift::Guard;
use super::inspect::{self, Ear, Inspection, Inspector};
use super::install::{self, Installer};
use super::mastery::{Mastery, Right};
use super::origin::Origin;
use super::preparation::{Preparation, Preparer};
use super::{Commons, Event, News, SessionError, Target};
use crate::compiler::{Edits, Program};
use crate::controller::Generation;
use crate::wiring::{SeenPort, SeenPorts};

/// A greeting takes several round trips, and may share the server with those of a whole cloud.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// Lets flows match the ports of a first fragment (`OFPC_FRAG_NX_MATCH`).
const MATCH_FIRST_FRAGMENTS: u16 = 3;

/// The controller's hold on a session, which ends when this is dropped.
pub struct SessionHandle {
    pub serial: u64,
    pub credential: Credential,
    target: watch::Sender<Option<Target>>,
    causes: Causes,
    preparations: mpsc::Sender<Preparation>,
    outbox: Outbox,
    inspector: Inspector,
}

impl SessionHandle {
    pub fn set_target(&self, target: Target, cause: &Arc<Step>) {
        self.target.send_modify(|newest| {
            self.causes.add(cause);
            *newest = Some(target);
        });
    }

    /// A switch that is not keeping up gets the change unprepared.
    pub fn prepare(&self, preparation: Preparation) {
        drop(self.preparations.try_send(preparation));
    }

    /// The switch keeps what it has.
    pub fn clear_target(&self) {
        self.target.send_replace(None);
    }

    /// Drops the messages if the switch is not keeping up.
    pub fn send(&self, messages: &[Message]) {
        self.outbox.send(messages);
    }

    pub fn inspector(&self) -> Inspector {
        self.inspector.clone()
    }
}

pub async fn run(
    Arrival { stream, credential, .. }: Arrival<impl AsyncRead + AsyncWrite>,
    serial: u64,
    commons: &Commons,
) -> Result<Infallible, SessionError> {
    let (mut connection, pump) = connection::open();
    let (ports, identity, ear) = (watch::Sender::new(SeenPorts::new()), OnceLock::new(), Ear::new());
    let (demote, demoted) = watch::channel(Epoch::default());
    let intercept = |message| match ear.hear(message)? {
        Message::RoleStatus { role: Role::Slave, generation_id, .. } => {
            demote.send_replace(Epoch(generation_id));
            None
        }
        message => intercept(message, identity.get().copied(), &ports, commons),
    };
    let session = async {
        let greeting = timeout(GREETING_TIMEOUT, greet(&mut connection, commons.drift_grace));
        let (datapath, guard) = greeting.await.map_err(|_| SessionError::Silent)??;
        super::admission::wait(datapath, &credential, commons.feed.clone()).await?;
        identity.get_or_init(|| datapath);
        let session = Session {
            datapath,
            serial,
            commons,
            causes: Causes::default(),
            connection,
            installer: Installer::default(),
            preparer: Preparer::default(),
            generation: Generation::default(),
            mastery: Mastery::default(),
            demoted,
            guard,
            disturbed: ear.disturbed.subscribe(),
            ear: ear.clone(),
        };
        session.run(credential, ports.subscribe()).instrument(tracing::info_span!("switch", %datapath)).await
    };
    let ended = tokio::select! {
        ended = pump.run(stream, intercept) => ended,
        ended = session => ended,
    };
    if let Some(&datapath) = identity.get() {
        drop(commons.events.send(Event { datapath, serial, news: News::Closed }).await);
    }
    ended
}

/// Follows the switch's ports in the order of the wire, and passes on packet-ins.
fn intercept(
    message: Message,
    datapath: Option<DatapathId>,
    ports: &watch::Sender<SeenPorts>,
    Commons { packets, metrics, .. }: &Commons,
) -> Option<Message> {
    let set = |port: &PortDesc, exists: bool| {
        let seen = SeenPort { name: port.name.clone(), is_live: port.state & PortDesc::LIVE != 0 };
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

async fn greet(
    connection: &mut Connection,
    drift_grace: Duration,
) -> Result<(DatapathId, Guard), SessionError> {
    let datapath = connection.greet().await?;
    connection.send(&Message::SetConfig { flags: MATCH_FIRST_FRAGMENTS, miss_send_len: u16::MAX }).await?;
    connection.send(&Message::SetPacketInFormat(PacketInFormat::Nxt2)).await?;
    connection.dump(MultipartRequest::PortDesc).await?;
    Ok((datapath, Guard::start(connection, drift_grace).await?))
}

type Targets = watch::Receiver<Option<Target>>;

struct Session<'a> {
    datapath: DatapathId,
    serial: u64,
    commons: &'a Commons,
    causes: Causes,
    connection: Connection,
    installer: Installer,
    preparer: Preparer,
    /// Of the target that was last installed.
    generation: Generation,
    mastery: Mastery,
    demoted: watch::Receiver<Epoch>,
    guard: Guard,
    ear: Arc<Ear>,
    disturbed: watch::Receiver<()>,
}

impl Session<'_> {
    async fn run(
        mut self,
        credential: Credential,
        mut ports: watch::Receiver<SeenPorts>,
    ) -> Result<Infallible, SessionError> {
        let (target_sender, mut target) = watch::channel(None);
        let (inspector, mut inspections) = Inspector::new(self.ear.clone());
        let (outbox, causes) = (self.connection.outbox(), self.causes.clone());
        let (preparations, mut to_prepare) = mpsc::channel(1);
        let handle = SessionHandle {
            serial: self.serial,
            credential,
            target: target_sender,
            causes,
            preparations,
            outbox,
            inspector,
        };
        let names = ports.borrow_and_update().clone();
        self.tell(News::Connected(handle, names)).await?;
        loop {
            let is_ours = self.installer.installed().is_some() && target.borrow().is_some();
            let retry_due = self.installer.retry_due().filter(|_| is_ours);
            tokio::select! {
                biased;
                Ok(()) = ports.changed() => {
                    let names = ports.borrow_and_update().clone();
                    self.tell(News::Ports(names)).await?;
                }
                Ok(()) = self.demoted.changed() => {
                    let epoch = *self.demoted.borrow_and_update();
                    self.give_way(epoch).await?;
                }
                // Ahead of the target, so that a busy cloud cannot put a repair off.
                Ok(()) = self.disturbed.changed(), if is_ours && !self.guard.has_suspicion => self.suspect().await?,
                () = sleep_until(self.guard.due), if is_ours => self.check().await?,
                () = self.installer.flushes.wait() => self.installer.flushes.take_turn(&mut self.connection).await?,
                Some(inspection) = inspections.recv() => {
                    let wanted = self.follow(&mut target).await?;
                    self.inspect(inspection, wanted).await?;
                }
                changed = target.changed() => {
                    changed.map_err(|_| SessionError::Protocol("a newer connection of the same switch took over"))?;
                    self.follow(&mut target).await?;
                }
                () = sleep_until(retry_due.unwrap_or(self.guard.due)), if retry_due.is_some() => {
                    let edits = self.installer.retry(&mut self.connection).await?;
                    self.ear.hear_own(&edits);
                    self.confirm().await?;
                }
                Some(next) = to_prepare.recv() => if is_ours {
                    self.preparer.begin(&mut self.connection, next).await?;
                },
                () = self.preparer.due(), if is_ours => if self.preparer.step(&mut self.connection).await? {
                    self.follow(&mut target).await?;
                },
                received = self.connection.receive() => tracing::debug!(message = ?received?, "a switch spoke unasked"),
            }
        }
    }

    /// Returns what the switch should hold, whoever programs it.
    async fn follow(&mut self, target: &mut Targets) -> Result<Option<Program>, SessionError> {
        let may_write =
            |it: &Target| matches!(it.mandate, ControllerRole::Program | ControllerRole::ProgramAsMaster(_));
        if self.installer.installed().is_none() && target.borrow().as_ref().is_some_and(may_write) {
            return self.commons.turnstile.pass(self.catch_up(target)).await;
        }
        self.catch_up(target).await
    }

    async fn catch_up(&mut self, target: &mut Targets) -> Result<Option<Program>, SessionError> {
        let (target, mut cause) = {
            let locked = target.borrow_and_update();
            (locked.clone(), self.causes.take())
        };
        let Some(Target { generation, mandate, program, overrides, bridge, uncompiled, compiled }) = target
        else {
            return Ok(None);
        };
        let program = self.preparer.dormant.beside(program).overridden(&overrides);
        let right = self.mastery.follow(&mut self.connection, mandate).await?;
        match right {
            Right::Outranked(epoch) => self.tell(News::Outranked(epoch)).await?,
            Right::Claimed(epoch) => self.tell(News::Claimed(epoch)).await?,
            Right::Program | Right::Watch => {}
        }
        if !matches!(right, Right::Program) {
            self.let_go();
            return Ok(Some(program));
        }
        if self.installer.installed().is_none() {
            cause = cause.map(Cause::of_connection);
            self.disturbed.mark_unchanged();
        }
        let origin = Origin::new(cause.as_ref().map(Cause::model), compiled);
        let edits = self
            .installer
            .install(&mut self.connection, program.clone(), (bridge, uncompiled), origin)
            .await?;
        self.ear.hear_own(&edits);
        self.generation = generation;
        let cause = cause.filter(|_| !edits.is_empty());
        if let Some((_, age)) = cause.as_ref().and_then(Cause::oldest_commit) {
            self.commons.metrics.commit_to_switch.observe(age.as_secs_f64());
        }
        self.confirm().await?;
        cause.inspect(|cause| cause.log(self.datapath, &edits));
        Ok(Some(program))
    }

    async fn give_way(&mut self, rival: Epoch) -> Result<(), SessionError> {
        if self.mastery.has_outbid(rival) {
            return Ok(());
        }
        self.mastery.step_down(&mut self.connection).await?;
        self.let_go();
        self.tell(News::Outranked(rival)).await
    }

    /// Another server will change the switch, so what is known of it no longer holds.
    fn let_go(&mut self) {
        self.installer = Installer::default();
        self.preparer = Preparer::default();
        self.guard.rest();
    }

    async fn confirm(&self) -> Result<(), SessionError> {
        self.tell(News::Confirmed {
            generation: self.generation,
            shortfall: self.installer.shortfall().clone(),
        })
        .await
    }

    async fn check(&mut self) -> Result<(), SessionError> {
        if self.guard.has_suspicion {
            self.repair().await?;
        } else if self.guard.poll(&mut self.connection, &self.installer).await? {
            self.suspect().await?;
        } else {
            self.guard.rest();
        }
        Ok(())
    }

    async fn suspect(&mut self) -> Result<(), SessionError> {
        tracing::warn!(
            "someone else has changed this switch; `deuteron ofctl diff` shows how, until the repair"
        );
        self.guard.suspect();
        self.tell(News::Drifted).await
    }

    async fn repair(&mut self) -> Result<Edits, SessionError> {
        self.disturbed.mark_unchanged();
        let edits = self.guard.repair(&mut self.connection, &mut self.installer).await?;
        self.ear.hear_own(&edits);
        self.tell(News::Repaired(edits.clone())).await?;
        self.confirm().await.map(|()| edits)
    }

    async fn inspect(&mut self, inspection: Inspection, wanted: Option<Program>) -> Result<(), SessionError> {
        match (inspection, wanted) {
            (Inspection::Dump(request, answer), _) => {
                inspect::answer_dump(&mut self.connection, request, answer).await?
            }
            (Inspection::Refusals(answer), _) => {
                drop(answer.send(Ok(self.installer.shortfall().refused.clone())))
            }
            (Inspection::Drift(answer), Some(program)) => {
                drop(answer.send(Ok(program.edits_from(install::held(&mut self.connection).await?))));
            }
            (Inspection::Resync(answer), Some(_)) if self.installer.installed().is_none() => {
                drop(answer.send(Err(SessionError::Protocol("another server programs it"))));
            }
            (Inspection::Resync(answer), Some(_)) => drop(answer.send(Ok(self.repair().await?))),
            (Inspection::Drift(answer) | Inspection::Resync(answer), None) => {
                drop(answer.send(Err(SessionError::Protocol("it has not been programmed yet"))));
            }
        }
        Ok(())
    }

    async fn tell(&self, news: News) -> Result<(), SessionError> {
        let event = Event { datapath: self.datapath, serial: self.serial, news };
        self.commons.events.send(event).await.map_err(|_| SessionError::Closed)
    }
}
