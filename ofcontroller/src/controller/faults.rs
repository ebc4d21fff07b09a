//! Which nodes lack flows because a record could not be compiled.

use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Node, RecordRef};

use crate::compiler::{Compiler, Subject};
use crate::pipeline::fail_closed::FailClosed;
use crate::port_map::BridgeId;

/// The nodes that would have the subject's flows.
pub fn nodes_with(compiler: &Compiler, fail_closed: &FailClosed, subject: Subject) -> Vec<Id<Node>> {
    match subject {
        Subject::Holding(node, _) => vec![node],
        Subject::Record(record) => fail_closed
            .scope_of(compiler.model(), record)
            .into_iter()
            .flat_map(|scope| compiler.graph().holders(scope))
            .collect(),
    }
}

pub fn uncompiled_on(
    compiler: &Compiler,
    fail_closed: &FailClosed,
    (node, bridge): &BridgeId,
) -> Vec<RecordRef> {
    let is_here = |subject: &&Subject| match **subject {
        Subject::Holding(holder, _) => holder == *node,
        Subject::Record(record) => fail_closed
            .scope_of(compiler.model(), record)
            .is_some_and(|scope| compiler.graph().holds(*node, scope)),
    };
    let faults = compiler.faults().iter().filter(|_| *bridge == Bridge::Integration);
    faults.filter(is_here).map(|subject| subject.record()).collect()
}
