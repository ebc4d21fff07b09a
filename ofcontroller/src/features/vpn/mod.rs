//! VPN: the routes between a router and its strongSwan appliance.

mod fail_closed;
mod flows;
pub mod layout;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;
use crate::pipeline::fail_closed::FailClosedPolicy;

pub struct Vpn;

impl Feature for Vpn {
    fn name(&self) -> &'static str {
        "vpn"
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
