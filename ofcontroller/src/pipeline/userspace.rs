//! Keeps two faults of the userspace datapath from doing harm.
//!
//! Its conntrack holds fragments back, and can add them to the packets of any later `ct`, whose further
//! actions they then share. So nothing follows a `ct` but recirculation, and then a fragment's zone is checked.
//!
//! Before 3.1.3 it can change the wrong cached flow, and leave the right one as it was. But it deletes a flow
//! whose translation now reads a further bit, and does that right. So dropping reads one bit, and passing
//! another.

use deuteron_openflow::{Action, Ct, Field, Subfield, Zone, ct_state};
use deuteron_topology::{Datapath, Family, Node, Scope};

use super::matching::{MatchExt, actions, any, clear, fragments, set_flag};
use super::register::{ADDRESS4, READ_TO_PASS, UNCHECKED, ZONE};
use super::{Drop, Layout, Table, resubmit};
use crate::compiler::{FlowWriter, Output, Rules};

pub fn register(rules: &mut Rules, layout: &Layout) {
    let conntrack_targets = Vec::from_iter(layout.conntrack_targets());
    rules.each(move |_, record, out| node(record, &conntrack_targets, out));
}

/// What precedes every `ct`: loads [`ZONE`], and meters a fragment.
fn enter_zone(ct: &Ct) -> Vec<Action> {
    let note = match ct.zone {
        Zone::Field(ZONE) => None,
        Zone::Field(bits) => Some(Action::copy(bits, ZONE)),
        Zone::Immediate(zone) => Some(Action::load(ZONE, zone)),
    };
    actions![note, resubmit(Table::Reassembly)]
}

/// Runs `ct` on a copy of the packet. Where it is the last action, the switch makes no copy.
pub fn isolated(ct: Ct) -> Action {
    let prepare = ct.table.map(|_| [resubmit(Table::CacheMark), set_flag(UNCHECKED)]);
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

fn node(node: &Node, conntrack_targets: &[u8], out: &mut Output) -> Option<()> {
    (node.facts.datapath == Datapath::Netdev).then_some(())?;
    let mut flows = out.br_int(Scope::of(node.id));
    check_fragments(&mut flows, conntrack_targets);
    flows.flow(Table::CacheMark, 100, any(), read(node, READ_TO_PASS));
    Some(())
}

fn check_fragments(flows: &mut FlowWriter, conntrack_targets: &[u8]) {
    // Only a register can be matched bit by bit.
    let found = |offset, bits| Subfield::new(ADDRESS4.field, offset, bits);
    for &table in conntrack_targets {
        let check = [
            clear(UNCHECKED),
            Action::StackPush(ADDRESS4),
            Action::copy(Field::CtZone, found(0, ZONE.bits)),
            resubmit(Table::FragmentZoneCheck),
            Action::StackPop(ADDRESS4),
            resubmit(table),
        ];
        for fragment in Family::BOTH.map(|it| fragments(any().ip(it).flagged(UNCHECKED))).concat() {
            flows.flow(table, u16::MAX, fragment, check.clone());
        }
    }
    let stray = || actions![Drop::Invalid.actions(), Action::Exit];
    // So come the fragments of a datagram that was never completed.
    flows.flow(Table::FragmentZoneCheck, 200, any().masked(Field::CtState, 0u8, ct_state::TRACKED), stray());
    for offset in 0..ZONE.bits {
        for is_set in [false, true] {
            let expected = any().bits(Subfield::bit(ZONE.field, ZONE.offset + offset), is_set);
            flows.flow(Table::FragmentZoneCheck, 100, expected.bits(found(offset, 1), !is_set), stray());
        }
    }
    // One zone serves both directions of NAT.
    for (table, other_way) in [
        (Table::NatIn, ct_state::SNAT),
        (Table::FloatingDnatCheck, ct_state::SNAT),
        (Table::NatOut, ct_state::DNAT),
    ] {
        for fragment in fragments(any().ip(Family::V4).tracked(other_way, 0)) {
            flows.flow(table, u16::MAX - 1, fragment, Drop::Invalid.actions());
        }
    }
}
