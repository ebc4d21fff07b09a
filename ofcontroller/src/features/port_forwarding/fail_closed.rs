//! A port forwarding that lacks a flow stops, and its floating IP shows the error.

use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{Model, Scope, Stored};

use crate::pipeline::Table;
use crate::pipeline::fail_closed::{FailClosedPolicy, Gates, Missing};

pub struct Policy;

impl FailClosedPolicy for Policy {
    fn scope_of(&self, model: &Model, record: &Stored) -> Option<Scope> {
        model.get(record.downcast::<PortForwarding>()?.floating)?.router().map(Scope::of)
    }

    fn record_lacks(&self, gates: &mut Gates, record: &Stored, _: Missing) -> Option<()> {
        let forwarding = record.downcast::<PortForwarding>()?;
        gates.fail(forwarding.floating);
        gates.close_all(forwarding, &[Table::Dnat]);
        Some(())
    }
}
