//! Makes a switch hold a program, by sending only the difference.

use std::collections::BTreeMap;

use deuteron_openflow::{
    BundleOp, EncodedFlow, ErrorCode, FlowFilter, FlowStats, Message, MeterMod, MultipartReply,
    MultipartRequest,
};

use super::SessionError;
use super::connection::Connection;
use crate::compiler::{Cookie, Edits, Item, ItemKey, Program};
use crate::pipeline::conntrack;

const BUNDLE: u32 = 1;

#[derive(Default)]
pub struct Installer {
    /// What the switch holds, less what it refused. `None` until it has been read.
    installed: Option<Program>,
    refused: BTreeMap<ItemKey, (Cookie, ErrorCode)>,
}

impl Installer {
    pub fn installed(&self) -> Option<&Program> {
        self.installed.as_ref()
    }

    pub fn refusals(&self) -> BTreeMap<Cookie, String> {
        self.refused.values().map(|(cookie, code)| (*cookie, format!("a flow was refused: {code}"))).collect()
    }

    pub async fn install(
        &mut self,
        connection: &mut Connection,
        program: Program,
    ) -> Result<(), SessionError> {
        let edits = match &self.installed {
            Some(installed) => program.edits_since(installed),
            None => {
                let edits = program.edits_from(held(connection).await?);
                tracing::info!(add = edits.add.len(), remove = edits.remove.len(), "reconciling");
                edits
            }
        };
        if !edits.is_empty() {
            self.apply(connection, edits).await?;
        }
        self.installed = Some(program);
        Ok(())
    }

    async fn apply(&mut self, connection: &mut Connection, edits: Edits) -> Result<(), SessionError> {
        for item in edits.remove.iter().chain(&edits.overwritten) {
            self.refused.remove(&item.key());
        }
        // Meters cannot be bundled, and deleting one deletes its flows: new ones go first, old ones last.
        for item in &edits.add {
            let Item::Meter(meter) = item else { continue };
            let exists = edits.overwritten.iter().any(|old| old.key() == item.key());
            let change = if exists { MeterMod::Modify } else { MeterMod::Add };
            connection.send(&Message::MeterMod(change((**meter).clone()))).await?;
        }
        let (mut remove, mut add) = (flows(&edits.remove), flows(&edits.add));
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
        let after_commit = connection.next_xid();
        for flush in
            flows(&edits.remove).into_iter().chain(flows(&edits.overwritten)).flat_map(conntrack::flushes)
        {
            connection.send(&flush).await?;
        }
        for item in &edits.remove {
            if let Item::Meter(meter) = item {
                connection.send(&Message::MeterMod(MeterMod::Delete(meter.id))).await?;
            }
        }
        if connection.next_xid() != after_commit || connection.has_unsent() {
            connection.call(&Message::BarrierRequest).await?;
        }
        for (_, code) in connection.take_errors() {
            tracing::warn!("the switch refused to change a meter or to flush connections: {code}");
        }
        Ok(())
    }
}

fn flows(items: &[Item]) -> Vec<&EncodedFlow> {
    items.iter().filter_map(|item| if let Item::Flow(flow) = item { Some(flow) } else { None }).collect()
}

/// Says whether the bundle took effect, and which of `add` were refused. A switch skips a flow
/// that it refuses on arrival, and rolls everything back for one that it refuses at the commit.
async fn commit<'a>(
    connection: &mut Connection,
    remove: &[&EncodedFlow],
    add: &[&'a EncodedFlow],
) -> Result<(bool, Vec<(&'a EncodedFlow, ErrorCode)>), SessionError> {
    connection.begin();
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
        // An error about the bundle itself, such as its timing out, leaves us unsure what the switch holds.
        let flow = xid.checked_sub(first_add).and_then(|index| add.get(index as usize));
        refused.push((*flow.ok_or(SessionError::Refused(code))?, code));
    }
    match outcome {
        Ok(_) => Ok((true, refused)),
        Err(SessionError::Refused(_)) if !refused.is_empty() => Ok((false, refused)),
        Err(error) => Err(error),
    }
}

pub async fn flow_stats(connection: &mut Connection) -> Result<Vec<FlowStats>, SessionError> {
    let parts = connection.dump(MultipartRequest::Flow(FlowFilter::default())).await?.into_iter();
    Ok(parts
        .flat_map(|part| if let MultipartReply::Flow(flows) = part { flows } else { Vec::new() })
        .collect())
}

/// What the switch really holds.
pub async fn held(connection: &mut Connection) -> Result<Vec<Item>, SessionError> {
    let mut items: Vec<_> =
        flow_stats(connection).await?.into_iter().map(|stats| Item::Flow(stats.flow)).collect();
    for part in connection.dump(MultipartRequest::MeterConfig).await? {
        if let MultipartReply::MeterConfig(meters) = part {
            items.extend(meters.into_iter().map(|meter| Item::Meter(meter.into())));
        }
    }
    Ok(items)
}
