//! QoS: rate limits, DSCP marking and minimum bandwidth for ports and floating IPs.

mod flows;
pub mod layout;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;

pub struct Qos;

impl Feature for Qos {
    fn name(&self) -> &'static str {
        "qos"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
    }
}
