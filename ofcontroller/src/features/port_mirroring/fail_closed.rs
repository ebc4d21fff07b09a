//! A missing flow loses only copies. So it stops no traffic, and shows in the tap flow's status.

use deuteron_topology::features::port_mirroring::{TapFlow, TapMirror};
use deuteron_topology::{Model, Scope, Stored};

use crate::pipeline::fail_closed::{FailClosedPolicy, Gates, Missing};

pub struct Policy;

impl FailClosedPolicy for Policy {
    fn scope_of(&self, model: &Model, record: &Stored) -> Option<Scope> {
        let of_flow = record.downcast::<TapFlow>().map(|flow| flow.port);
        let port = of_flow.or_else(|| Some(record.downcast::<TapMirror>()?.port))?;
        Some(Scope::of(model.get(port)?.network))
    }

    fn record_lacks(&self, gates: &mut Gates, record: &Stored, _: Missing) -> Option<()> {
        gates.fail(record.downcast::<TapFlow>()?.id);
        Some(())
    }
}
