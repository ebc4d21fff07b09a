//! Keeps one connected switch equal to its newest target.

use std::convert::Infallible;
use std::sync::Arc;

use deuteron_protocol::{ControllerRole, Credential, DatapathId, Epoch};
use tokio::sync::watch;
use tokio::time::sleep_until;

use super::cause::{Cause, Causes};
use super::connection::Connection;
use super::drift::DriftDetector;
use super::error::SessionError;
use super::event::{Event, EventKind, SessionContext};
use super::handle::{Requests, SessionHandle};
use super::inspect::Inspection;
use super::install::Installer;
use super::monitor::FlowMonitor;
use super::preparation::Preparer;
use super::role::{Access, RoleNegotiator};
use super::source_model::SourceModel;
use super::target::{Generation, Target};
use super::{dump, inspect};
use crate::compiler::{Edits, Program};
use crate::port_map::PortStates;

type Targets = watch::Receiver<Option<Target>>;

pub(super) struct Session<'a> {
    datapath: DatapathId,
    serial: u64,
    context: &'a SessionContext,
    causes: Causes,
    connection: Connection,
    installer: Installer,
    preparer: Preparer,
    /// Of the target that was last installed.
    generation: Generation,
    roles: RoleNegotiator,
    demoted: watch::Receiver<Epoch>,
    drift: DriftDetector,
    monitor: Arc<FlowMonitor>,
    foreign_change: watch::Receiver<()>,
}

impl<'a> Session<'a> {
    pub fn new(
        (datapath, serial): (DatapathId, u64),
        context: &'a SessionContext,
        connection: Connection,
        drift: DriftDetector,
        monitor: Arc<FlowMonitor>,
        demoted: watch::Receiver<Epoch>,
    ) -> Self {
        Self {
            datapath,
            serial,
            context,
            causes: Causes::default(),
            connection,
            installer: Installer::new(context.fail_closed),
            preparer: Preparer::default(),
            generation: Generation::default(),
            roles: RoleNegotiator::default(),
            demoted,
            drift,
            foreign_change: monitor.foreign_change.subscribe(),
            monitor,
        }
    }

    pub async fn run(
        mut self,
        credential: Credential,
        mut ports: watch::Receiver<PortStates>,
    ) -> Result<Infallible, SessionError> {
        let (handle, Requests { mut target, mut preparations, mut inspections }) = SessionHandle::new(
            self.serial,
            credential,
            self.causes.clone(),
            self.connection.outgoing(),
            self.monitor.clone(),
        );
        let states = ports.borrow_and_update().clone();
        self.notify(EventKind::Connected(handle, states)).await?;
        loop {
            let is_ours = self.installer.installed().is_some() && target.borrow().is_some();
            let retry_due = self.installer.retry_due().filter(|_| is_ours);
            tokio::select! {
                biased;
                Ok(()) = ports.changed() => {
                    let states = ports.borrow_and_update().clone();
                    self.notify(EventKind::Ports(states)).await?;
                }
                Ok(()) = self.demoted.changed() => {
                    let epoch = *self.demoted.borrow_and_update();
                    self.handle_demotion(epoch).await?;
                }
                // Ahead of the target, so that a busy cloud cannot put a repair off.
                Ok(()) = self.foreign_change.changed(), if is_ours && !self.drift.is_repair_pending => self.schedule_repair().await?,
                () = sleep_until(self.drift.due), if is_ours => self.check().await?,
                () = self.installer.flushes.wait() => self.installer.flushes.take_turn(&mut self.connection).await?,
                Some(inspection) = inspections.recv() => {
                    let wanted = self.follow(&mut target).await?;
                    self.inspect(inspection, wanted).await?;
                }
                changed = target.changed() => {
                    changed.map_err(|_| SessionError::Protocol("a newer connection of the same switch took over"))?;
                    self.follow(&mut target).await?;
                }
                () = sleep_until(retry_due.unwrap_or(self.drift.due)), if retry_due.is_some() => {
                    let edits = self.installer.retry(&mut self.connection).await?;
                    self.monitor.observe_own(&edits);
                    self.confirm().await?;
                }
                Some(next) = preparations.recv() => if is_ours {
                    self.preparer.begin(&mut self.connection, next).await?;
                },
                () = self.preparer.due(), if is_ours => if self.preparer.step(&mut self.connection).await? {
                    self.follow(&mut target).await?;
                },
                received = self.connection.receive() => tracing::debug!(message = ?received?, "a switch sent an unsolicited message"),
            }
        }
    }

    /// Returns what the switch should hold, whoever programs it.
    async fn follow(&mut self, target: &mut Targets) -> Result<Option<Program>, SessionError> {
        let may_write = |it: &Target| {
            !it.must_wait && matches!(it.role, ControllerRole::Program | ControllerRole::ProgramAsMaster(_))
        };
        if self.installer.installed().is_none() && target.borrow().as_ref().is_some_and(may_write) {
            return self.context.sync_limiter.run(self.catch_up(target)).await;
        }
        self.catch_up(target).await
    }

    async fn catch_up(&mut self, target: &mut Targets) -> Result<Option<Program>, SessionError> {
        let (target, mut cause) = {
            let locked = target.borrow_and_update();
            (locked.clone(), self.causes.take())
        };
        let Some(Target { generation, role, must_wait, program, overrides, bridge, uncompiled, compiled }) =
            target
        else {
            return Ok(None);
        };
        let program = self.preparer.dormant.beside(program).overridden(&overrides);
        let access = self.roles.follow(&mut self.connection, role).await?;
        match access {
            Access::StaleEpoch(epoch) => self.notify(EventKind::StaleEpoch(epoch)).await?,
            Access::Claimed(epoch) => self.notify(EventKind::Claimed(epoch)).await?,
            Access::Program | Access::Watch => {}
        }
        if must_wait || !matches!(access, Access::Program) {
            self.forget_switch_state();
            return Ok(Some(program));
        }
        if self.installer.installed().is_none() {
            cause = cause.map(Cause::of_connection);
            self.foreign_change.mark_unchanged();
        }
        let source = SourceModel::new(cause.as_ref().map(Cause::model), compiled);
        let edits = self
            .installer
            .install(&mut self.connection, program.clone(), (bridge, uncompiled), source)
            .await?;
        self.monitor.observe_own(&edits);
        self.generation = generation;
        let cause = cause.filter(|_| !edits.is_empty());
        if let Some((_, age)) = cause.as_ref().and_then(Cause::oldest_commit) {
            self.context.metrics.commit_to_switch.observe(age.as_secs_f64());
        }
        self.confirm().await?;
        cause.inspect(|cause| cause.log(self.datapath, &edits));
        Ok(Some(program))
    }

    async fn handle_demotion(&mut self, rival: Epoch) -> Result<(), SessionError> {
        if self.roles.has_newer_epoch_than(rival) {
            return Ok(());
        }
        self.roles.step_down(&mut self.connection).await?;
        self.forget_switch_state();
        self.notify(EventKind::StaleEpoch(rival)).await
    }

    /// Another server will change the switch, so what is known of it no longer holds.
    fn forget_switch_state(&mut self) {
        self.installer = Installer::new(self.context.fail_closed);
        self.preparer = Preparer::default();
        self.drift.schedule_poll();
    }

    async fn confirm(&self) -> Result<(), SessionError> {
        self.notify(EventKind::Confirmed {
            generation: self.generation,
            shortfall: self.installer.shortfall().clone(),
        })
        .await
    }

    async fn check(&mut self) -> Result<(), SessionError> {
        if self.drift.is_repair_pending {
            self.repair().await?;
        } else if self.drift.poll(&mut self.connection, &self.installer).await? {
            self.schedule_repair().await?;
        } else {
            self.drift.schedule_poll();
        }
        Ok(())
    }

    async fn schedule_repair(&mut self) -> Result<(), SessionError> {
        tracing::warn!(
            "someone else has changed this switch; `deuteron ofctl diff` shows how, until the repair"
        );
        self.drift.schedule_repair();
        self.notify(EventKind::Drifted).await
    }

    async fn repair(&mut self) -> Result<Edits, SessionError> {
        self.foreign_change.mark_unchanged();
        let edits = self.drift.repair(&mut self.connection, &mut self.installer).await?;
        self.monitor.observe_own(&edits);
        self.notify(EventKind::Repaired(edits.clone())).await?;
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
                drop(answer.send(Ok(program.edits_from(dump::held(&mut self.connection).await?))));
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

    async fn notify(&self, kind: EventKind) -> Result<(), SessionError> {
        let event = Event { datapath: self.datapath, serial: self.serial, kind };
        self.context.events.send(event).await.map_err(|_| SessionError::Closed)
    }
}
