//! What the controller counts as it goes.

use deuteron_openflow::PacketIn;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::pipeline::Layout;
use crate::pipeline::register::REASON;

const SECONDS: [f64; 13] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

pub struct Metrics {
    pub commit_to_switch: Histogram,
    pub packet_ins_dropped: Counter,
    packet_ins: Vec<(u8, Counter)>,
    by_reason: Family<[(&'static str, String); 1], Counter>,
}

impl Metrics {
    pub fn new(layout: &Layout) -> Self {
        let by_reason = Family::default();
        let counter = |name: &str| by_reason.get_or_create_owned(&[("reason", name.to_owned())]);
        Self {
            commit_to_switch: Histogram::new(SECONDS),
            packet_ins_dropped: Counter::default(),
            packet_ins: layout.punt_reasons().map(|reason| (reason.number, counter(reason.name))).collect(),
            by_reason,
        }
    }

    pub fn count_packet_in(&self, packet: &PacketIn) {
        let reason = packet.metadata.get_bits(REASON);
        if let Some((_, counter)) = self.packet_ins.iter().find(|&&(punt, _)| u128::from(punt) == reason) {
            counter.inc();
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let help = "From the oldest commit behind a change of a bridge to the switch's confirmation";
        registry.register("commit_to_switch_seconds", help, self.commit_to_switch.clone());
        registry.register(
            "packet_ins",
            "Packets from br-int that the controller took",
            self.by_reason.clone(),
        );
        let help = "Packet-ins lost because the controller's queue was full";
        registry.register("packet_ins_dropped", help, self.packet_ins_dropped.clone());
    }
}
