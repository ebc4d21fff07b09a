//! Tests tunnels with real packets.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use deuteron_openflow::Message;
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Node, TunnelType};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::{Controller, Error, Operator};
use crate::pipeline::probes;

/// How long each try waits. The userspace datapath drops the first packet to a new neighbour.
const TIMEOUTS_MS: [u64; 4] = [200, 500, 1000, 2000];
/// Few enough to leave room for guests' packet-ins.
const PROBES_AT_ONCE: usize = 512;

/// One packet through one tunnel.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub from: Id<Node>,
    pub to: Id<Node>,
    pub address: IpAddr,
    pub kind: TunnelType,
    /// What follows the Ethernet header, as a network's MTU counts it.
    pub bytes: u16,
}

impl Operator {
    /// Returns those that arrived, and those that did not.
    pub async fn probe(&self, probes: Vec<Probe>) -> Result<(Vec<Probe>, Vec<Probe>), Error> {
        let mut arrivals = self.ask_now(|controller| Ok(controller.probe_arrivals.subscribe())).await?;
        let mut pending: HashMap<_, _> = probes.into_iter().map(|it| (uuid::Uuid::new_v4(), it)).collect();
        let mut passed = Vec::new();
        for timeout in TIMEOUTS_MS.map(Duration::from_millis) {
            let round: Vec<_> = pending.iter().map(|(&token, &probe)| (token, probe)).collect();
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
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (token, probe) in batch {
            let packet = probes::packet(*token, probe.kind, probe.address, probe.bytes);
            by_node.entry(probe.from).or_default().push(Message::PacketOut(packet));
        }
        for (node, messages) in by_node {
            if let Some(switch) = self.bridges.get(&(node, Bridge::Tunnel)) {
                switch.session.send(&messages);
            }
        }
    }
}
