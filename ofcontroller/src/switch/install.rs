//! Makes a switch hold a program, by sending only the difference.

use std::collections::BTreeSet;
use std::time::Duration;

use deuteron_openflow::{GroupMod, Message, MeterMod};
use deuteron_topology::{Model, RecordRef};
use tokio::time::Instant;

use super::bundle::Refusals;
use super::connection::Connection;
use super::error::SessionError;
use super::flushes::Flushes;
use super::source_model::SourceModel;
use super::{bundle, dump, flushes};
use crate::compiler::{Edits, Item, ItemKey, Program};
use crate::pipeline::fail_closed::{FailClosed, Refused, Shortfall, is_safe_in_part};
use crate::port_map::BridgeId;

/// A retry is followed by a pause this many times as long, since it holds up the switch's other changes.
const RETRY_PAUSE_FACTOR: u32 = 20;
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(15);

/// What a switch should hold.
struct Wanted {
    program: Program,
    bridge: BridgeId,
    uncompiled: Vec<RecordRef>,
    source: SourceModel,
}

pub struct Installer {
    fail_closed: &'static FailClosed,
    wanted: Option<Wanted>,
    /// What the switch holds. `None` until it has been read.
    installed: Option<Program>,
    /// Those of `installed`. They are polled often, and finding them there takes a look at every scope.
    meters_and_groups: BTreeSet<Item>,
    refused: Refused,
    shortfall: Shortfall,
    /// When to offer the switch again what it has refused.
    retry_due: Option<Instant>,
    pub flushes: Flushes,
}

impl Installer {
    pub fn new(fail_closed: &'static FailClosed) -> Self {
        let (wanted, installed, meters_and_groups, refused, shortfall, retry_due, flushes) =
            Default::default();
        Self { fail_closed, wanted, installed, meters_and_groups, refused, shortfall, retry_due, flushes }
    }

    pub fn installed(&self) -> Option<&Program> {
        self.installed.as_ref()
    }

    pub fn meters_and_groups(&self) -> impl Iterator<Item = Item> {
        self.meters_and_groups.iter().cloned()
    }

    pub fn shortfall(&self) -> &Shortfall {
        &self.shortfall
    }

    pub fn retry_due(&self) -> Option<Instant> {
        self.retry_due
    }

    /// Returns the edits that took effect.
    pub async fn install(
        &mut self,
        connection: &mut Connection,
        program: Program,
        (bridge, uncompiled): (BridgeId, Vec<RecordRef>),
        source: SourceModel,
    ) -> Result<Edits, SessionError> {
        if let Some(older) = self.wanted.as_ref().filter(|_| !self.refused.is_empty()) {
            let edits = program.edits_since(&older.program);
            edits
                .remove
                .iter()
                .chain(&edits.overwritten)
                .for_each(|item| _ = self.refused.remove(&item.key()));
        }
        self.wanted = Some(Wanted { program, bridge, uncompiled, source });
        let is_first = self.installed.is_none();
        let edits = self.converge(connection).await?;
        if is_first {
            tracing::info!(add = edits.add.len(), remove = edits.remove.len(), "reconciling");
        }
        Ok(edits)
    }

    /// Reads the switch again, and makes it hold what was last wanted, refused flows included.
    pub async fn reinstall(&mut self, connection: &mut Connection) -> Result<Edits, SessionError> {
        self.installed = None;
        self.retry(connection).await
    }

    /// Offers the switch what it has refused. What is stopped stays so unless the switch takes it.
    pub async fn retry(&mut self, connection: &mut Connection) -> Result<Edits, SessionError> {
        // A meter is refused for being there already, too.
        if self.refused.keys().any(|key| !matches!(key, ItemKey::Flow(_))) {
            self.installed = None;
        }
        (self.refused, self.retry_due) = Default::default();
        self.converge(connection).await
    }

    /// Goes round until the switch refuses nothing more. Unless a part is safe, a bundle takes effect
    /// whole or not at all. So no packet meets a program that lacks a flow and is not closed for it.
    async fn converge(&mut self, connection: &mut Connection) -> Result<Edits, SessionError> {
        let (start, mut offered) = (Instant::now(), BTreeSet::new());
        loop {
            let Some(Wanted { program, bridge, uncompiled, source }) = &mut self.wanted else {
                return Ok(Edits::default());
            };
            let model = source.model();
            let (program, shortfall) =
                self.fail_closed.apply(program.clone(), (&model, &*bridge), &self.refused, &*uncompiled);
            let edits = match &self.installed {
                Some(installed) => program.edits_since(installed),
                None => {
                    let (held, transient) = dump::read(connection).await?;
                    self.flushes.resume(&transient);
                    program.edits_from(held)
                }
            };
            let refusals = if edits.is_empty() {
                Vec::new()
            } else {
                self.apply(connection, &edits, &mut offered).await?
            };
            if refusals.is_empty() {
                self.keep(program, &edits, shortfall, &model);
                let pause = (start.elapsed() * RETRY_PAUSE_FACTOR).clamp(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE);
                let due = self.retry_due.unwrap_or(Instant::now() + pause);
                self.retry_due = (!self.refused.is_empty()).then_some(due);
                return Ok(edits);
            }
            self.refused.extend(refusals);
        }
    }

    fn keep(&mut self, program: Program, edits: &Edits, shortfall: Shortfall, model: &Model) {
        if let Some(wanted) = self.wanted.as_mut().filter(|_| self.refused.is_empty()) {
            wanted.source.release();
        }
        if self.installed.is_none() {
            self.meters_and_groups = program.meters_and_groups().collect();
        } else {
            for gone in edits.remove.iter().chain(&edits.overwritten).filter(|item| !item.is_flow()) {
                self.meters_and_groups.remove(gone);
            }
            self.meters_and_groups.extend(edits.add.iter().filter(|item| !item.is_flow()).cloned());
        }
        for (cookie, why) in
            shortfall.refused.iter().filter(|(it, _)| !self.shortfall.refused.contains_key(it))
        {
            let record = cookie.record(model).map(tracing::field::display);
            tracing::error!(record, "the switch lacks flows, and stops what they would have limited: {why}");
        }
        (self.installed, self.shortfall) = (Some(program), shortfall);
    }

    /// Returns what the switch refused. `offered` has the meters of earlier rounds, which no bundle takes back.
    async fn apply(
        &mut self,
        connection: &mut Connection,
        edits: &Edits,
        offered: &mut BTreeSet<u32>,
    ) -> Result<Refusals, SessionError> {
        connection.begin();
        // Deleting a meter or a group deletes its flows: new ones go first, old ones last.
        let mut ahead = Vec::new();
        for item in &edits.add {
            let exists = || edits.overwritten.iter().any(|old| old.key() == item.key());
            let message = match item {
                Item::Meter(meter) if !offered.insert(meter.id) || exists() => {
                    Message::MeterMod(MeterMod::Modify((**meter).clone()))
                }
                Item::Meter(meter) => Message::MeterMod(MeterMod::Add((**meter).clone())),
                Item::Group(group) => Message::GroupMod(GroupMod::AddOrModify((**group).clone())),
                Item::Flow(_) => continue,
            };
            ahead.push((connection.send(&message).await?, item.key()));
        }
        let flushes = flushes::caused_by(edits);
        let pending = Vec::from_iter(flushes.iter().flat_map(|flush| flush.flows()));
        let remove = Vec::from_iter(bundle::flows(&edits.remove));
        let add = Vec::from_iter(bundle::flows(&edits.add).chain(&pending));
        let is_safe = |it: &Wanted| is_safe_in_part(&it.bridge.1, edits);
        let is_safe = pending.is_empty() && self.wanted.as_ref().is_some_and(is_safe);
        let mut refusals =
            bundle::commit(connection, &ahead, &remove, &add, &edits.overwritten, is_safe).await?;
        let is_recorded = refusals.is_empty();
        if !is_recorded {
            let pending = BTreeSet::from_iter(pending.iter().map(|flow| ItemKey::Flow(flow.key())));
            refusals.retain(|(key, _)| !pending.contains(key));
        }
        // A table with no room for the flows of a flush must not keep a port from leaving.
        if !is_recorded && refusals.is_empty() {
            let add = &add[..add.len() - pending.len()];
            refusals = bundle::commit(connection, &[], &remove, add, &edits.overwritten, false).await?;
        }
        if !refusals.is_empty() {
            return Ok(refusals);
        }
        self.flushes.begin(connection, flushes, is_recorded).await?;
        for item in &edits.remove {
            let message = match item {
                Item::Meter(meter) => Message::MeterMod(MeterMod::Delete(meter.id)),
                Item::Group(group) => Message::GroupMod(GroupMod::Delete(group.id)),
                Item::Flow(_) => continue,
            };
            connection.send(&message).await?;
        }
        if connection.has_unsent() {
            connection.call(&Message::BarrierRequest).await?;
        }
        Ok(Vec::new())
    }
}
