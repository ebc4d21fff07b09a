//! Makes a switch hold a program, by sending only the difference.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use deuteron_openflow::{
    BundleOp, EncodedFlow, ErrorCode, FlowFilter, GroupMod, Message, MeterMod, MultipartReply,
    MultipartRequest,
};
use tokio::time::{Instant, sleep_until};

use super::SessionError;
use super::connection::Connection;
use crate::compiler::{Cookie, Edits, Item, ItemKey, Program};
use crate::pipeline::{self, conntrack};

const BUNDLE: u32 = 1;
/// The datapath's cache follows the flows within this, and OpenFlow cannot tell when it has. Until then, a
/// packet can bring back a translation that was just flushed, which would last as long as its traffic.
const CACHE_LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Installer {
    /// What the switch holds, less what it refused. `None` until it has been read.
    installed: Option<Program>,
    /// Those of `installed`. They are polled often, and finding them there takes a look at every scope.
    meters_and_groups: BTreeSet<Item>,
    refused: BTreeMap<ItemKey, (Cookie, ErrorCode)>,
    /// Flushes to send once more, soonest first.
    second_flushes: VecDeque<(Instant, Message)>,
}

impl Installer {
    pub fn installed(&self) -> Option<&Program> {
        self.installed.as_ref()
    }

    pub fn meters_and_groups(&self) -> impl Iterator<Item = Item> {
        self.meters_and_groups.iter().cloned()
    }

    pub fn refusals(&self) -> BTreeMap<Cookie, String> {
        self.refused.values().map(|(cookie, code)| (*cookie, format!("a flow was refused: {code}"))).collect()
    }

    pub fn was_refused(&self, item: &Item) -> bool {
        self.refused.contains_key(&item.key())
    }

    /// Waits until some flushes are due to be sent again. Safe to cancel.
    pub async fn second_flushes(&mut self) -> Vec<Message> {
        let Some(&(soonest, _)) = self.second_flushes.front() else { return std::future::pending().await };
        sleep_until(soonest).await;
        let now = Instant::now();
        let count = self.second_flushes.partition_point(|&(due, _)| due <= now);
        self.second_flushes.drain(..count).map(|(_, flush)| flush).collect()
    }

    /// Returns the edits that it sent.
    pub async fn install(
        &mut self,
        connection: &mut Connection,
        program: Program,
    ) -> Result<Edits, SessionError> {
        let edits = match &self.installed {
            Some(installed) => {
                let edits = program.edits_since(installed);
                for gone in edits.remove.iter().chain(&edits.overwritten).filter(|item| !item.is_flow()) {
                    self.meters_and_groups.remove(gone);
                }
                self.meters_and_groups.extend(edits.add.iter().filter(|item| !item.is_flow()).cloned());
                edits
            }
            None => {
                self.meters_and_groups = program.meters_and_groups().collect();
                let edits = program.edits_from(held(connection).await?);
                tracing::info!(add = edits.add.len(), remove = edits.remove.len(), "reconciling");
                edits
            }
        };
        if !edits.is_empty() {
            self.apply(connection, &edits).await?;
        }
        self.installed = Some(program);
        Ok(edits)
    }

    /// Reads the switch again, and makes it hold what it was last sent, refused flows included.
    pub async fn reinstall(&mut self, connection: &mut Connection) -> Result<Edits, SessionError> {
        let Some(program) = &self.installed else { return Ok(Edits::default()) };
        let edits = program.edits_from(held(connection).await?);
        self.refused.clear();
        self.apply(connection, &edits).await?;
        Ok(edits)
    }

    async fn apply(&mut self, connection: &mut Connection, edits: &Edits) -> Result<(), SessionError> {
        for item in edits.remove.iter().chain(&edits.overwritten) {
            self.refused.remove(&item.key());
        }
        connection.begin();
        // Deleting a meter or a group deletes its flows: new ones go first, old ones last.
        for item in &edits.add {
            let exists = || edits.overwritten.iter().any(|old| old.key() == item.key());
            let message = match item {
                Item::Meter(meter) if exists() => Message::MeterMod(MeterMod::Modify((**meter).clone())),
                Item::Meter(meter) => Message::MeterMod(MeterMod::Add((**meter).clone())),
                Item::Group(group) => Message::GroupMod(GroupMod::AddOrModify((**group).clone())),
                Item::Flow(_) => continue,
            };
            connection.send(&message).await?;
        }
        let flushes: Vec<_> =
            flows(&edits.remove).chain(flows(&edits.overwritten)).flat_map(conntrack::flushes).collect();
        // A zone's old occupant stays on record until it is flushed, so that a crash cannot lose the duty.
        let waits = |flow: &&EncodedFlow| !flushes.is_empty() && conntrack::is_occupancy(flow);
        let (remove_late, remove) = flows(&edits.remove).partition(waits);
        let (add_late, add) = flows(&edits.add).partition(waits);
        self.change_flows(connection, remove, add).await?;
        for flush in &flushes {
            connection.send(flush).await?;
        }
        // A floating IP's new connections are picked up again as they were. Those of a whole zone would not be.
        let by_address = flushes.into_iter().filter(|flush| matches!(flush, Message::CtFlush(_)));
        self.second_flushes.extend(by_address.map(|flush| (Instant::now() + CACHE_LAG, flush)));
        self.change_flows(connection, remove_late, add_late).await?;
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
        Ok(())
    }

    /// In one bundle, less whatever the switch refuses.
    async fn change_flows<'a>(
        &mut self,
        connection: &mut Connection,
        mut remove: Vec<&'a EncodedFlow>,
        mut add: Vec<&'a EncodedFlow>,
    ) -> Result<(), SessionError> {
        while !(remove.is_empty() && add.is_empty()) {
            let (is_committed, refused) = commit(connection, &remove, &add).await?;
            if is_committed {
                (remove, add) = (Vec::new(), Vec::new());
            }
            for (flow, code) in refused {
                tracing::error!(flow = %flow.decode(), "the switch refused a flow: {code}");
                self.refused.insert(ItemKey::Flow(flow.key()), (Cookie(flow.cookie()), code));
                // Its older version must not stay in force either.
                remove.push(flow);
            }
            add.retain(|flow| !self.refused.contains_key(&ItemKey::Flow(flow.key())));
        }
        Ok(())
    }
}

fn flows(items: &[Item]) -> impl Iterator<Item = &EncodedFlow> {
    items.iter().filter_map(|item| if let Item::Flow(flow) = item { Some(flow) } else { None })
}

/// Says whether the bundle took effect, and which of `add` were refused. A switch skips a flow
/// that it refuses on arrival, and rolls everything back for one that it refuses at the commit.
async fn commit<'a>(
    connection: &mut Connection,
    remove: &[&EncodedFlow],
    add: &[&'a EncodedFlow],
) -> Result<(bool, Vec<(&'a EncodedFlow, ErrorCode)>), SessionError> {
    connection.send(&Message::BundleControl { id: BUNDLE, op: BundleOp::Open }).await?;
    for flow in remove {
        connection.put(|xid, out| flow.put_delete(xid, Some(BUNDLE), out)).await?;
    }
    let first_add = connection.next_xid();
    for flow in add {
        connection.put(|xid, out| flow.put_add(xid, Some(BUNDLE), out)).await?;
    }
    let outcome = connection.call(&Message::BundleControl { id: BUNDLE, op: BundleOp::Commit }).await;
    let mut refused = Vec::new();
    for (xid, code) in connection.take_errors() {
        // After an error about the bundle itself, such as its timing out, part of it may be lost.
        if code.is_about_bundle() || code == ErrorCode::IS_SLAVE {
            return Err(SessionError::Refused(code));
        }
        match xid.checked_sub(first_add).and_then(|index| add.get(index as usize)) {
            Some(&flow) => refused.push((flow, code)),
            // A match that cannot be deleted was never added, and a missing meter gets its flows refused.
            None => tracing::warn!("the switch refused a deletion, a meter or a flush: {code}"),
        }
    }
    match outcome {
        Ok(_) => Ok((true, refused)),
        Err(SessionError::Refused(_)) if !refused.is_empty() => Ok((false, refused)),
        Err(error) => Err(error),
    }
}

/// What the switch really holds, less what it has learned by itself.
pub async fn held(connection: &mut Connection) -> Result<Vec<Item>, SessionError> {
    let flows = listed!(connection.dump(MultipartRequest::Flow(FlowFilter::default())).await?, Flow);
    let flows = flows.into_iter().map(|stats| stats.flow).filter(|flow| !pipeline::is_learned(flow));
    Ok(meters_and_groups(connection).await?.into_iter().chain(flows.map(Item::Flow)).collect())
}

pub async fn meters_and_groups(connection: &mut Connection) -> Result<Vec<Item>, SessionError> {
    let meters = listed!(connection.dump(MultipartRequest::MeterConfig).await?, MeterConfig);
    let groups = listed!(connection.dump(MultipartRequest::GroupDesc).await?, GroupDesc);
    let meters = meters.into_iter().map(|meter| Item::Meter(meter.into()));
    Ok(meters.chain(groups.into_iter().map(|group| Item::Group(group.into()))).collect())
}
