//! Keeps two faults of the userspace datapath from doing harm.
//!
//! Its conntrack holds fragments back, and can add them to the packets of any later `ct`, whose further
//! actions they then share. So nothing follows a `ct` but recirculation, and then a fragment's zone is checked.
//!
//! Before 3.1.3 it can change the wrong cached flow, and leave the right one as it was. But it deletes a flow
//! whose translation now reads a further bit, and does that right. So dropping reads one bit, and passing
//! another.

use deuteron_openflow::{Action, Ct, Field, Subfield, ct_state};
use deuteron_topology::{Datapath, Family, Node, Scope};

use super::fragments::enter_zone;
use super::matching::{MatchExt, actions, any, clear, fragments, raise};
use super::register::{ADDRESS4, READ_TO_PASS, UNCHECKED, ZONE};
use super::{Drop, Table, run};
use crate::compiler::{FlowWriter, Output, Rules, View};

/// Every table at which a `ct` goes on.
pub const RESUMED_AT: &[Table] = &[
    Table::Throttled,
    Table::FromService,
    Table::Tracked,
    Table::FloodPart,
    Table::Exit,
    Table::NatIn,
    Table::NatOut,
    Table::Translated,
    Table::Steered,
    Table::Steer,
    Table::Restored,
];

pub fn register(rules: &mut Rules) {
    rules.each(node);
}

/// Runs `ct` on a copy of the packet. Where it is the last action, the switch makes no copy.
pub fn isolated(ct: Ct) -> Action {
    let prepare = ct.table.map(|_| [run(Table::Passing), raise(UNCHECKED)]);
    Action::Clone(actions![enter_zone(&ct), prepare, Action::Ct(ct)])
}

/// For a node's own flows. The kernel needs no copies, and limits how deep they nest.
pub fn isolated_on(node: &Node, ct: Ct) -> Vec<Action> {
    match node.facts.datapath {
        Datapath::Netdev => vec![isolated(ct)],
        Datapath::System => actions![enter_zone(&ct), Action::Ct(ct)],
    }
}

/// Reads `bit` to no other effect, if the node needs that.
pub fn read(node: &Node, bit: Subfield) -> Vec<Action> {
    let is_needed = node.facts.datapath == Datapath::Netdev;
    actions![is_needed.then(|| [Action::copy(bit, UNCHECKED), clear(UNCHECKED)])]
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    (node.facts.datapath == Datapath::Netdev).then_some(())?;
    let mut page = out.br_int(Scope::of(node.id));
    check_fragments(&mut page);
    page.flow(Table::Passing, 100, any(), read(node, READ_TO_PASS));
    Some(())
}

fn check_fragments(page: &mut FlowWriter) {
    // Only a register can be matched bit by bit.
    let found = |offset, bits| Subfield::new(ADDRESS4.field, offset, bits);
    for &table in RESUMED_AT {
        let check = [
            clear(UNCHECKED),
            Action::StackPush(ADDRESS4),
            Action::copy(Field::CtZone, found(0, ZONE.bits)),
            run(Table::Fragment),
            Action::StackPop(ADDRESS4),
            run(table),
        ];
        for fragment in Family::BOTH.map(|it| fragments(any().ip(it).flagged(UNCHECKED))).concat() {
            page.flow(table, u16::MAX, fragment, check.clone());
        }
    }
    let stray = || actions![Drop::Invalid.actions(), Action::Exit];
    // So come the fragments of a datagram that was never completed.
    page.flow(Table::Fragment, 200, any().masked(Field::CtState, 0u8, ct_state::TRACKED), stray());
    for offset in 0..ZONE.bits {
        for is_set in [false, true] {
            let expected = any().bits(Subfield::bit(ZONE.field, ZONE.offset + offset), is_set);
            page.flow(Table::Fragment, 100, expected.bits(found(offset, 1), !is_set), stray());
        }
    }
    // One zone serves both directions of NAT.
    for (table, other_way) in
        [(Table::NatIn, ct_state::SNAT), (Table::Translated, ct_state::SNAT), (Table::NatOut, ct_state::DNAT)]
    {
        for fragment in fragments(any().ip(Family::V4).tracked(other_way, 0)) {
            page.flow(table, u16::MAX - 1, fragment, Drop::Invalid.actions());
        }
    }
}
