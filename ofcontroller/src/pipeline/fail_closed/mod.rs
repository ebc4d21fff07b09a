//! What a switch holds in place of a program of which it refuses a part.
//!
//! A full table takes no flow that would block anything, but it always lets one be overwritten. So the
//! flows that admit the traffic concerned keep their matches, and drop it.

mod gates;

use std::collections::{BTreeMap, BTreeSet};

use deuteron_openflow::{Action, EncodedFlow, ErrorCode};
use deuteron_protocol::Bridge;
use deuteron_topology::{Appliance, FloatingIp, Model, Port, RecordRef, Scope, SecurityRule};

use crate::compiler::{BridgeId, Cookie, Edits, Item, ItemKey, Program};
pub use gates::{FailClosedPolicy, Gates, Missing, is_closed};

const FEW_FLOWS: usize = 16;

/// The switch's reason for each item that it has refused.
pub type Refused = BTreeMap<ItemKey, ErrorCode>;

/// What a switch lacks of its program, and who suffers from that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shortfall {
    /// The switch's reason for each record of which it refused a flow.
    pub refused: BTreeMap<Cookie, String>,
    /// The records whose status must say so. A node stands for all its ports.
    pub failed: BTreeSet<RecordRef>,
}

/// The core's policy, together with those of the features.
pub struct FailClosed {
    policies: Vec<&'static dyn FailClosedPolicy>,
}

impl FailClosed {
    pub fn new(policies: Vec<&'static dyn FailClosedPolicy>) -> Self {
        Self { policies }
    }

    /// The scope that every node holds which has any of the record's flows.
    pub fn scope_of(&self, model: &Model, record: RecordRef) -> Option<Scope> {
        let stored = model.stored(record)?;
        let port = stored.downcast::<Appliance>().and_then(|it| model.get(it.port));
        let scope = (port.or(stored.downcast::<Port>()).map(|it| Scope::of(it.network)))
            .or_else(|| stored.downcast::<FloatingIp>()?.router().map(Scope::of))
            .or_else(|| Some(Scope::of(stored.downcast::<SecurityRule>()?.group)))
            .or_else(|| self.policies.iter().find_map(|policy| policy.scope_of(model, stored)));
        Some(scope.unwrap_or(Scope { record, part: 0 }))
    }

    /// Leaves out what was refused, and stops all that would pass for want of it or of the `uncompiled` records' flows.
    pub fn apply(
        &self,
        mut program: Program,
        (model, bridge): (&Model, &BridgeId),
        refused: &Refused,
        uncompiled: &[RecordRef],
    ) -> (Program, Shortfall) {
        if refused.is_empty() && uncompiled.is_empty() {
            return (program, Shortfall::default());
        }
        let (mut gates, mut reasons) = (Gates::new(&self.policies, model, bridge), BTreeMap::new());
        let lacks_more_than_flows = refused.keys().next().is_some_and(|key| !matches!(key, ItemKey::Flow(_)));
        program.replace_each(|item| {
            let own = refused.get(&item.key());
            let Item::Flow(flow) = item else { return own.is_none().then(|| item.clone()) };
            let by_use = || used(flow).iter().find_map(|key| refused.get(key));
            gates.note(flow);
            let (what, code) = match (own, lacks_more_than_flows.then(by_use).flatten()) {
                (_, Some(code)) => ("a meter or a group", code),
                (Some(code), None) => ("a flow", code),
                (None, None) => return Some(item.clone()),
            };
            reasons.entry(Cookie(flow.cookie())).or_insert_with(|| format!("{what} was refused: {code}"));
            gates.add_missing(&flow.decode());
            None
        });
        uncompiled.iter().for_each(|&record| gates.add_uncompiled(record));
        let failed = gates.finish();
        program.replace_each(|item| match item {
            Item::Flow(flow) => gates.apply(flow).map(Item::Flow),
            _ => Some(item.clone()),
        });
        (program, Shortfall { refused: reasons, failed })
    }
}

/// Whether [`FailClosed::apply`] would have nothing to hold back, whichever of these edits were refused.
pub fn is_safe_in_part(bridge: &Bridge, edits: &Edits) -> bool {
    let forwards = |item: &Item| matches!(item, Item::Flow(flow) if !flow.decode().actions.is_empty());
    match (bridge, edits.add.as_slice()) {
        // A long bundle may time out part way, which only the round trip would show.
        _ if edits.add.len() + edits.remove.len() > FEW_FLOWS => false,
        (_, []) => true,
        (Bridge::Integration, [only]) => only.is_flow() && edits.remove.is_empty(),
        (Bridge::Tunnel, few) => few.iter().all(forwards),
        _ => false,
    }
}

/// The flow's meters and groups. A switch takes a controller action whose meter it lacks, and lets everything through.
fn used(flow: &EncodedFlow) -> Vec<ItemKey> {
    fn by(action: &Action) -> Vec<ItemKey> {
        match action {
            Action::Controller(controller) => controller.meter_id.map(ItemKey::Meter).into_iter().collect(),
            Action::Group(id) => vec![ItemKey::Group(*id)],
            Action::Clone(inner) => inner.iter().flat_map(by).collect(),
            _ => Vec::new(),
        }
    }
    let flow = flow.decode();
    flow.actions.iter().flat_map(by).chain(flow.meter.map(ItemKey::Meter)).collect()
}

#[test]
fn edits_are_safe_in_part_only_if_no_refusal_among_them_lets_more_through() {
    use deuteron_openflow::{Flow, Match};

    let flow = |priority, actions: &[Action]| {
        Item::Flow(Flow { actions: actions.into(), ..Flow::new(0, priority, Match::new()) }.encode().unwrap())
    };
    let (forward, drop) = (|priority| flow(priority, &[Action::Output(1)]), |priority| flow(priority, &[]));
    let is_safe = |bridge, add: Vec<Item>, remove: Vec<Item>| {
        is_safe_in_part(&bridge, &Edits { add, remove, overwritten: Vec::new() })
    };
    assert!(is_safe(Bridge::Integration, vec![], vec![drop(1)]));
    assert!(is_safe(Bridge::Integration, vec![drop(1)], vec![]));
    assert!(!is_safe(Bridge::Integration, vec![drop(1)], vec![drop(2)]));
    assert!(!is_safe(Bridge::Integration, vec![forward(1), drop(2)], vec![]));
    assert!(is_safe(Bridge::Tunnel, vec![forward(1), forward(2)], vec![forward(3)]));
    assert!(!is_safe(Bridge::Tunnel, vec![forward(1), drop(2)], vec![]));
    assert!(!is_safe(Bridge::Tunnel, (0..=FEW_FLOWS as u16).map(forward).collect(), vec![]));
}
