//! The flows that count a listener's traffic, and what their counters mean.

use deuteron_openflow::{Field, FlowStats, ct_state};

use super::layout::{BalancerDrop, BalancerTable};
use crate::compiler::FlowWriter;
use crate::pipeline::matching::{MatchExt, any};
use crate::pipeline::register::{REASON, RULE, Tag, UNDNATED};

// A flow's priority says what it counts.
const CONNECTIONS: u16 = 101;
const BYTES_IN: u16 = 102;
const BYTES_OUT: u16 = 103;
const UNSERVED: u16 = 104;

pub(super) fn count(flows: &mut FlowWriter, listener: Tag) {
    let known = || any().with(Field::CtMark, listener);
    // Packets that have no mark yet are counted with the listener in a register.
    let opening = any().with(Field::CtMark, 0u8).bits(RULE, listener).tracked(ct_state::NEW, 0);
    for (priority, packets) in [
        (CONNECTIONS, opening.unflagged(UNDNATED)),
        (UNSERVED, any().bits(RULE, listener).bits(REASON, BalancerDrop::NoMember as u8)),
        (BYTES_IN, known().tracked(0, ct_state::REPLY)),
        (BYTES_OUT, known().tracked(ct_state::REPLY, 0)),
    ] {
        flows.flow(BalancerTable::ListenerStatistics, priority, packets, []);
    }
}

/// The API's name for what one of a listener's flows in [`BalancerTable::ListenerStatistics`] counts, and its count.
pub fn counted(stats: &FlowStats) -> Option<(&'static str, u64)> {
    match stats.flow.priority() {
        CONNECTIONS => Some(("total_connections", stats.packets)),
        BYTES_IN => Some(("bytes_in", stats.bytes)),
        BYTES_OUT => Some(("bytes_out", stats.bytes)),
        UNSERVED => Some(("request_errors", stats.packets)),
        _ => None,
    }
}
