//! What the controller does besides programming: it answers packet-ins, and offers status updates.

use std::collections::HashMap;
use std::time::Duration;

use deuteron_openflow::PacketIn;
use deuteron_protocol::{Bridge, DatapathId};
use deuteron_topology::RecordRef;
use tokio::time::Instant;

use super::Controller;
use crate::pipeline;
use crate::responder::Context;

impl Controller {
    /// `touched` are the records that the last compilation concerned. Returns when more will be due.
    pub(super) fn respond(
        &mut self,
        touched: Vec<RecordRef>,
        packets: Vec<(DatapathId, PacketIn)>,
        now: Instant,
    ) -> Option<Instant> {
        let responder_due = self.run_responder(&touched, packets, now);
        self.publish_updates(&touched, now).into_iter().chain(responder_due).min()
    }

    fn run_responder(
        &mut self,
        touched: &[RecordRef],
        packets: Vec<(DatapathId, PacketIn)>,
        now: Instant,
    ) -> Option<Instant> {
        let br_int = |node| self.bridges.get(&(node, Bridge::Integration));
        let is_connected = &|node| br_int(node).is_some();
        let mut context = Context {
            compiler: &self.compiler,
            leases: &self.leases,
            is_connected,
            now,
            outgoing: Vec::new(),
        };
        for &record in touched {
            self.responder.record_changed(&context, record);
        }
        for (datapath, packet) in packets {
            match self.bridges.switch(datapath).and_then(|switch| switch.bridge.as_ref()) {
                Some(&(node, Bridge::Integration)) if self.live_traces.take(node, &packet, now) => {}
                Some(&(node, Bridge::Integration)) => {
                    self.metrics.count_packet_in(&packet);
                    self.responder.answer(&mut context, node, &packet);
                }
                Some(&(node, Bridge::Tunnel)) => {
                    pipeline::probes::token(&packet.packet)
                        .and_then(|token| self.probe_arrivals.send((node, token)).ok());
                }
                Some(&(node, Bridge::Physical(_))) => {
                    pipeline::probes::physical_token(&packet.packet)
                        .and_then(|token| self.probe_arrivals.send((node, token)).ok());
                }
                None => {}
            }
        }
        let due = self.responder.poll(&mut context);
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (node, message) in context.outgoing {
            by_node.entry(node).or_default().push(message);
        }
        for (switch, messages) in
            by_node.into_iter().filter_map(|(node, messages)| Some((br_int(node)?, messages)))
        {
            switch.session.send(&messages);
        }
        due
    }

    fn publish_updates(&mut self, touched: &[RecordRef], now: Instant) -> Option<Instant> {
        for bridge in self.bridges.take_changed() {
            self.statuses.switch_changed(&bridge);
            match bridge {
                (node, Bridge::Integration) => self.appliances.br_int_changed(node),
                (node, Bridge::Tunnel) => self.bfd.br_tun_changed(node),
                (_, Bridge::Physical(_)) => {}
            }
        }
        for &record in touched {
            self.appliances.record_changed(record, now);
            if let Some(port) = record.id() {
                self.statuses.check_port(port, self.generation, now);
            }
        }
        let has_new_statuses = self.statuses.refresh(&self.compiler, &self.bridges, &self.leases, now);
        let failover_due = self.poll_failover(now);
        let is_connected = |node| self.bridges.get(&(node, Bridge::Integration)).is_some();
        let drain_timeout = Duration::from_secs(self.compiler.settings().connection_drain_seconds.into());
        let appliances_due =
            self.appliances.poll(self.compiler.model(), &self.bfd, &is_connected, drain_timeout, now);
        let moves = self.appliances.updates().chain(self.failover.updates.iter().cloned());
        let others: Vec<_> = self.responder.status_updates().chain(moves).collect();
        if has_new_statuses || others != self.other_updates {
            self.updates.send_replace(self.statuses.updates().chain(&others).cloned().collect());
            self.other_updates = others;
        }
        self.statuses.next_deadline().into_iter().chain(appliances_due).chain([failover_due]).min()
    }
}
