//! Takes in what the sessions report.

use deuteron_protocol::Bridge;
use tokio::time::Instant;

use super::Controller;
use super::bridges::Switch;
use crate::switch::{Event, EventKind};

impl Controller {
    pub(super) fn handle_event(&mut self, Event { datapath, serial, kind }: Event) {
        match (kind, self.bridges.of_session(datapath, serial)) {
            (EventKind::Connected(session, ports), _) => {
                self.bridges.connect(datapath, Switch::new(session, ports));
                self.changed_ports.insert(datapath);
            }
            (EventKind::Ports(ports), Some(switch)) => {
                // A peer that dies or returns may move gateways.
                if let Some((node, Bridge::Tunnel)) = switch.bridge {
                    self.gateways_to_check.insert(node);
                }
                switch.ports = ports;
                self.changed_ports.insert(datapath);
            }
            (EventKind::Confirmed { generation, shortfall }, Some(switch)) => {
                (switch.confirmed, switch.unconfirmed_since) = (Some(generation), Instant::now());
                if switch.shortfall != shortfall {
                    switch.shortfall = shortfall;
                    self.nodes_to_check.extend(switch.bridge.as_ref().map(|&(node, _)| node));
                }
            }
            (EventKind::Drifted, Some(switch)) => switch.has_drifted = true,
            (EventKind::Repaired(edits), Some(switch)) => {
                switch.has_drifted = false;
                self.note_repair(datapath, &edits);
            }
            (EventKind::StaleEpoch(epoch), Some(switch)) => {
                switch.confirmed = None;
                let node = switch.bridge.as_ref().map(|&(node, _)| (node, epoch));
                self.status.send_modify(|status| status.newer_epochs.extend(node));
            }
            (EventKind::Claimed(epoch), Some(switch)) => {
                if let Some(bridge) = switch.bridge.clone() {
                    self.note_claim(bridge, epoch);
                }
            }
            (EventKind::Closed, Some(_)) => self.bridges.disconnect(datapath),
            (_, None) => {}
        }
    }
}
