//! Packet logs: the verdicts of security groups and firewalls, written to the server's log.

mod flows;
pub mod layout;
mod writer;

use crate::compiler::Rules;
use crate::feature::Feature;
use crate::pipeline::Declarations;
use crate::responder::PacketInHandler;

pub struct PacketLogs;

impl Feature for PacketLogs {
    fn name(&self) -> &'static str {
        "packet_log"
    }

    fn declarations(&self) -> Declarations {
        layout::declarations()
    }

    fn add_rules(&self, rules: &mut Rules) {
        flows::register(rules);
    }

    fn packet_in_handlers(&self) -> &'static [PacketInHandler] {
        &[PacketInHandler { reason: layout::LogPunt::Logged as u8, handle: writer::write }]
    }
}
