//! Says where appliances should run, as the controller knows which nodes are alive.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::{Bridge, NodeReport, StatusUpdate};
use deuteron_topology::{Appliance, Id, Model, Node, Record, RecordRef};
use tokio::time::Instant;

use super::bridges::Bridges;
use crate::wiring::peer_states;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// For a node that other nodes watch, and none hears.
const TIMEOUT: Duration = Duration::from_secs(2);
/// For one that only our own connection vouches for. A switch may wait 8 s before it connects again.
const LONG_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Placements {
    /// `None` while the cloud has no appliance.
    due: Option<Instant>,
    /// When each gateway node that shows no sign of life is given up.
    failing: HashMap<Id<Node>, Instant>,
    findings: Vec<StatusUpdate>,
}

impl Placements {
    pub fn notice(&mut self, record: RecordRef, now: Instant) {
        if record.kind == Appliance::KIND {
            self.due = Some(now);
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = StatusUpdate> {
        self.findings.iter().cloned()
    }

    /// Returns when to look again.
    pub fn poll(
        &mut self,
        model: &Model,
        reports: &Model,
        bridges: &Bridges,
        now: Instant,
    ) -> Option<Instant> {
        if self.due? > now {
            return self.due;
        }
        let is_connected = |node| bridges.get(&(node, Bridge::Integration)).is_some();
        let (heard, before) = (heard_by_peers(reports, bridges), std::mem::take(&mut self.failing));
        for node in model.referrers::<Node>(Node::GATEWAYS) {
            let patience = match node.facts.local_ip.and_then(|address| heard.get(&address)) {
                Some(false) => TIMEOUT,
                None if !is_connected(node.id) => LONG_TIMEOUT,
                _ => continue,
            };
            let limit = before.get(&node.id).copied().into_iter().chain([now + patience]).min();
            self.failing.extend(limit.map(|limit| (node.id, limit)));
        }
        self.findings = model.all().filter_map(|it| self.misplaced(model, it, is_connected, now)).collect();
        self.due = model.all::<Appliance>().next().map(|_| now + LOOK_EVERY);
        self.due
    }

    fn misplaced(
        &self,
        model: &Model,
        appliance: &Appliance,
        is_connected: impl Fn(Id<Node>) -> bool,
        now: Instant,
    ) -> Option<StatusUpdate> {
        let (node, mut better) = (appliance.node(model), appliance.candidates(model));
        let is_alive = |node| self.failing.get(&node).is_none_or(|&limit| now < limit);
        if let Some(rank) = better.iter().position(|&it| Some(it) == node && is_alive(it)) {
            // A move breaks connections, and is worth it only to follow a router's gateway.
            better.truncate(appliance.router(model).map_or(0, |_| rank));
        }
        // With no place yet, there is nothing to lose by trying a node that its peers cannot hear.
        better.retain(|&it| is_connected(it) && (node.is_none() || !self.failing.contains_key(&it)));
        better.sort_by_key(|&it| !is_alive(it));
        (!better.is_empty()).then_some(StatusUpdate::Misplaced { appliance: appliance.id(), node, better })
    }
}

/// For each tunnel address that any connected switch watches, whether one of them hears it.
fn heard_by_peers(reports: &Model, bridges: &Bridges) -> HashMap<IpAddr, bool> {
    let mut heard = HashMap::new();
    for report in reports.all::<NodeReport>() {
        let Some(switch) = bridges.get(&(report.node(), Bridge::Tunnel)) else { continue };
        peer_states(report, &switch.ports)
            .for_each(|(address, is_live)| *heard.entry(address).or_default() |= is_live);
    }
    heard
}
