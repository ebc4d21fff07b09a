//! Port mirroring: copies of a port's frames, for a tap service's port or for a GRE or ERSPAN collector.

mod fail_closed;
mod flows;
pub mod layout;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::fail_closed::FailClosedPolicy;
use crate::pipeline::{Declarations, PortPredicate};

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn name(&self) -> &'static str {
        "port_mirroring"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
    }

    fn observed_ports(&self) -> Option<PortPredicate> {
        Some(flows::is_mirrored)
    }

    fn fail_closed(&self) -> Option<&'static dyn FailClosedPolicy> {
        Some(&fail_closed::Policy)
    }
}
