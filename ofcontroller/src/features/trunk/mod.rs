//! Trunks: ports that share one interface, each under its own VLAN tag.

mod flows;
pub mod layout;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;

pub struct Trunks;

impl Feature for Trunks {
    fn name(&self) -> &'static str {
        "trunk"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
    }
}
