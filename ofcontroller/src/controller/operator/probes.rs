//! Tests tunnels and physical networks with real packets.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_openflow::{Message, PacketOut};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Id, Node, TunnelType, service};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::{Controller, Error, Operator};
use crate::pipeline::probes;

/// How long each try waits. The userspace datapath drops the first packet to a new neighbour.
const TIMEOUTS_MS: [u64; 4] = [200, 500, 1000, 2000];
/// Few enough to leave room for guests' packet-ins.
const PROBES_AT_ONCE: usize = 512;

/// One packet from one node to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub from: Id<Node>,
    pub to: Id<Node>,
    pub path: ProbePath,
    /// What follows the Ethernet header, as a network's MTU counts it.
    pub bytes: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ProbePath {
    Tunnel { kind: TunnelType, address: IpAddr },
    Physical { physnet: String, vlan: Option<u16> },
}

impl ProbePath {
    /// At both ends.
    pub fn bridge(&self) -> Bridge {
        match self {
            Self::Tunnel { .. } => Bridge::Tunnel,
            Self::Physical { physnet, .. } => Bridge::Physical(physnet.clone()),
        }
    }
}

impl Operator {
    /// Returns those that arrived, and those that did not.
    pub async fn probe(&self, probes: Vec<Probe>) -> Result<(Vec<Probe>, Vec<Probe>), Error> {
        let mut arrivals = self.ask_now(|controller| Ok(controller.probe_arrivals.subscribe())).await?;
        let mut pending: HashMap<_, _> = probes.into_iter().map(|it| (uuid::Uuid::new_v4(), it)).collect();
        let mut passed = Vec::new();
        for timeout in TIMEOUTS_MS.map(Duration::from_millis) {
            let round: Vec<_> = pending.iter().map(|(&token, probe)| (token, probe.clone())).collect();
            for batch in round.chunks(PROBES_AT_ONCE) {
                let sent = batch.to_vec();
                self.ask_now(move |controller| {
                    controller.send_probes(&sent);
                    Ok(())
                })
                .await?;
                let deadline = Instant::now() + timeout;
                while batch.iter().any(|(token, _)| pending.contains_key(token)) {
                    match timeout_at(deadline, arrivals.recv()).await {
                        Ok(Ok((node, token))) if pending.get(&token).is_some_and(|it| it.to == node) => {
                            passed.extend(pending.remove(&token));
                        }
                        Ok(Ok(_) | Err(RecvError::Lagged(_))) => {}
                        Ok(Err(RecvError::Closed)) => return Err(Error::Stopped),
                        Err(_) => break,
                    }
                }
            }
        }
        Ok((passed, pending.into_values().collect()))
    }
}

impl Controller {
    fn send_probes(&self, batch: &[(uuid::Uuid, Probe)]) {
        let mut by_bridge = HashMap::<_, Vec<_>>::new();
        for (token, probe) in batch {
            let packet = self.probe_packet(*token, probe).map(Message::PacketOut);
            by_bridge.entry((probe.from, probe.path.bridge())).or_default().extend(packet);
        }
        for (bridge, messages) in by_bridge {
            if let Some(switch) = self.bridges.get(&bridge) {
                switch.session.send(&messages);
            }
        }
    }

    fn probe_packet(&self, token: uuid::Uuid, probe: &Probe) -> Option<PacketOut> {
        match probe.path {
            ProbePath::Tunnel { kind, address } => Some(probes::packet(token, kind, address, probe.bytes)),
            ProbePath::Physical { vlan, .. } => {
                let (model, role) = (self.compiler.model(), probe.path.bridge());
                let (from, to) = (model.get(probe.from)?, model.get(probe.to)?);
                let bridge = self.bridges_of(from).ok()?.iter().find(|bridge| bridge.role == role)?;
                let patch =
                    bridge.ports.iter().find(|it| it.attachment == Attachment::Patch(Bridge::Integration))?;
                let macs = [from, to].map(service::node_mac);
                Some(probes::physical_packet(token, patch.ofport, macs, vlan, probe.bytes))
            }
        }
    }
}
