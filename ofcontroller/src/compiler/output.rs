//! Where rules put their flows.

use std::sync::Arc;

use deuteron_openflow::{Action, EncodeError, Flow, Group, Match, Meter};
use deuteron_protocol::Bridge;
use deuteron_topology::{KINDS, Key, Kind, Model, Record, RecordRef, Scope, Space};

use super::Item;

/// Names the record that caused a flow: its kind in bits 32 to 39, and its key below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cookie(pub u64);

impl Cookie {
    /// The high half of the cookie of an operator's override, whose id is the low half.
    const OVERRIDE: u64 = 0xdeb6_0000;

    pub fn of_override(id: u32) -> Self {
        Self(Self::OVERRIDE << 32 | u64::from(id))
    }

    pub fn override_id(self) -> Option<u32> {
        (self.0 >> 32 == Self::OVERRIDE).then_some(self.0 as u32)
    }

    pub fn naming<T: Record>(record: &T) -> Self {
        Self::of(T::KIND, record.key())
    }

    pub fn of(kind: Kind, key: Option<Key>) -> Self {
        Self(u64::from(kind.code) << 32 | key.map_or(0, |key| key.0.into()))
    }

    pub fn record(self, model: &Model) -> Option<RecordRef> {
        let kind = KINDS.iter().find(|kind| u64::from(kind.code) == self.0 >> 32)?;
        model.holder(Space::keys(kind).claim(self.0 as u32))
    }
}

/// What one subject adds to one flow set.
#[derive(Debug)]
pub(super) struct ScopedFlows {
    pub scope: Scope,
    pub bridge: Bridge,
    /// Once finished: sorted, and free of repeats.
    pub items: Vec<Item>,
}

/// The flows of one subject.
pub struct Output {
    cookie: Cookie,
    parts: Vec<ScopedFlows>,
    error: Option<EncodeError>,
}

/// Takes flows for one bridge of every node that holds one scope.
pub struct FlowWriter<'a> {
    cookie: Cookie,
    items: &'a mut Vec<Item>,
    error: &'a mut Option<EncodeError>,
}

impl Output {
    pub(super) fn new(cookie: Cookie) -> Self {
        Self { cookie, parts: Vec::new(), error: None }
    }

    pub fn writer(&mut self, scope: Scope, bridge: Bridge) -> FlowWriter<'_> {
        let known = self.parts.iter().position(|part| part.scope == scope && part.bridge == bridge);
        let index = known.unwrap_or_else(|| {
            self.parts.push(ScopedFlows { scope, bridge, items: Vec::new() });
            self.parts.len() - 1
        });
        FlowWriter { cookie: self.cookie, items: &mut self.parts[index].items, error: &mut self.error }
    }

    /// Gives the flows that `write` adds the cookie of another record.
    pub fn on_behalf_of<T: Record, R>(&mut self, record: &T, write: impl FnOnce(&mut Self) -> R) -> R {
        let own = std::mem::replace(&mut self.cookie, Cookie::naming(record));
        let outcome = write(self);
        self.cookie = own;
        outcome
    }

    pub fn br_int(&mut self, scope: Scope) -> FlowWriter<'_> {
        self.writer(scope, Bridge::Integration)
    }

    pub fn br_tun(&mut self, scope: Scope) -> FlowWriter<'_> {
        self.writer(scope, Bridge::Tunnel)
    }

    pub(super) fn finish(mut self) -> Result<Arc<[ScopedFlows]>, EncodeError> {
        self.parts.retain(|part| !part.items.is_empty());
        for ScopedFlows { items, .. } in &mut self.parts {
            items.sort_unstable();
            items.dedup();
            items.shrink_to_fit();
        }
        self.error.map_or(Ok(self.parts.into()), Err)
    }
}

impl FlowWriter<'_> {
    pub fn flow(
        &mut self,
        table: impl Into<u8>,
        priority: u16,
        matches: Match,
        actions: impl Into<Vec<Action>>,
    ) {
        self.add(Flow { actions: actions.into(), ..Flow::new(table.into(), priority, matches) });
    }

    /// A flow that only passes its packets through `meter`.
    pub fn metered(&mut self, table: impl Into<u8>, priority: u16, matches: Match, meter: Meter) {
        self.metered_flow(table, priority, matches, meter, []);
    }

    /// A flow whose packets pass `meter` before its actions.
    pub fn metered_flow(
        &mut self,
        table: impl Into<u8>,
        priority: u16,
        matches: Match,
        meter: Meter,
        actions: impl Into<Vec<Action>>,
    ) {
        let flow = Flow::new(table.into(), priority, matches);
        self.add(Flow { meter: Some(meter.id), actions: actions.into(), ..flow });
        self.meter(meter);
    }

    fn add(&mut self, flow: Flow) {
        match (Flow { cookie: self.cookie.0, ..flow }).encode() {
            Ok(flow) => self.items.push(Item::Flow(flow)),
            Err(error) => *self.error = Some(error),
        }
    }

    pub fn group(&mut self, group: Group) {
        self.items.push(Item::Group(group.into()));
    }

    pub fn meter(&mut self, meter: Meter) {
        self.items.push(Item::Meter(meter.into()));
    }
}
