//! Load balancers: DNAT from a virtual IP to the members of a pool.

mod buckets;
mod fail_closed;
mod flows;
mod haproxy;
pub mod layout;
mod statistics;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;
use crate::pipeline::fail_closed::FailClosedPolicy;
pub use statistics::counted;

pub struct LoadBalancers;

impl Feature for LoadBalancers {
    fn name(&self) -> &'static str {
        "load_balancer"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
        haproxy::register(rules);
    }

    fn fail_closed(&self) -> Option<&'static dyn FailClosedPolicy> {
        Some(&fail_closed::Policy)
    }
}
