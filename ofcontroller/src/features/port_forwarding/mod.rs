//! Port forwarding: DNAT from the ports of one floating IP to many guests.

mod fail_closed;
mod flows;
pub mod layout;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;
use crate::pipeline::fail_closed::FailClosedPolicy;

pub struct PortForwardings;

impl Feature for PortForwardings {
    fn name(&self) -> &'static str {
        "port_forwarding"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
    }

    fn fail_closed(&self) -> Option<&'static dyn FailClosedPolicy> {
        Some(&fail_closed::Policy)
    }
}
