//! Firewalls: ordered rules on guests' ports and routers' interfaces.

mod fail_closed;
mod flows;
pub mod layout;
mod policy;
mod reject;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;
use crate::pipeline::fail_closed::FailClosedPolicy;
use crate::responder::PacketInHandler;

pub struct Firewalls;

impl Feature for Firewalls {
    fn name(&self) -> &'static str {
        "firewall"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
        policy::register(rules);
    }

    fn packet_in_handlers(&self) -> &'static [PacketInHandler] {
        &[PacketInHandler { reason: layout::FirewallPunt::Rejected as u8, handle: reject::answer }]
    }

    fn fail_closed(&self) -> Option<&'static dyn FailClosedPolicy> {
        Some(&fail_closed::Policy)
    }
}
