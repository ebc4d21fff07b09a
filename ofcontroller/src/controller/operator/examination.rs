//! Gathers the doctor's evidence, and sends its probes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use deuteron_openflow::Message;
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Node};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout_at};

use super::{Controller, Error, Operator, Place};
use crate::doctor::tunnels::{self, Probe};
use crate::doctor::{self, Diagnosis, Evidence, SwitchEvidence};
use crate::pipeline::probes;

/// How long each try waits. The userspace datapath drops the first packet to a new neighbour.
const PATIENCE_MS: [u64; 4] = [200, 500, 1000, 2000];
/// Few enough to leave room for guests' packet-ins.
const PROBES_AT_ONCE: usize = 512;

impl Operator {
    pub async fn diagnose(&self, connected_agents: BTreeSet<Id<Node>>) -> Result<Diagnosis, Error> {
        let differences = self.diff(Place::default()).await?;
        let short = self.ask_now(|controller| Ok(controller.hosts_that_only_lack_flows())).await?;
        let drifted = differences.iter().filter(|difference| !short.contains(&difference.node));
        let mut found: Vec<_> = drifted.filter_map(doctor::drifted).collect();
        found.extend(doctor::repaired(&self.repairs().await?, jiff::Timestamp::now()));
        let evidence = self.ask_now(|controller| Ok(controller.evidence(connected_agents))).await?;
        found.extend(evidence.ailments());
        let (passed, lost) = self.try_all(tunnels::small_probes(&evidence)).await?;
        found.extend(tunnels::broken(&evidence, lost));
        let (_, lost) = self.try_all(tunnels::large_probes(&evidence, passed)).await?;
        found.extend(tunnels::too_narrow(&evidence, lost));
        Ok(found.into())
    }

    /// Returns those that arrived, and those that did not.
    async fn try_all(&self, probes: Vec<Probe>) -> Result<(Vec<Probe>, Vec<Probe>), Error> {
        let mut echoes = self.ask_now(|controller| Ok(controller.echoes.subscribe())).await?;
        let mut pending: HashMap<_, _> = probes.into_iter().map(|it| (uuid::Uuid::new_v4(), it)).collect();
        let mut passed = Vec::new();
        for patience in PATIENCE_MS.map(Duration::from_millis) {
            let round: Vec<_> = pending.iter().map(|(&token, &probe)| (token, probe)).collect();
            for batch in round.chunks(PROBES_AT_ONCE) {
                let sent = batch.to_vec();
                self.ask_now(move |controller| {
                    controller.send_probes(&sent);
                    Ok(())
                })
                .await?;
                let deadline = Instant::now() + patience;
                while batch.iter().any(|(token, _)| pending.contains_key(token)) {
                    match timeout_at(deadline, echoes.recv()).await {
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
    /// Their switches differ from their programs, though nobody else has changed them.
    fn hosts_that_only_lack_flows(&self) -> BTreeSet<String> {
        let (mut short, mut drifted) = (BTreeSet::new(), BTreeSet::new());
        for (&(node, _), switch) in self.bridges.identified() {
            short.extend((switch.shortfall != Default::default()).then_some(node));
            drifted.extend(switch.has_drifted.then_some(node));
        }
        short
            .difference(&drifted)
            .filter_map(|&node| Some(self.compiler.model().get(node)?.host().into()))
            .collect()
    }

    fn evidence(&self, connected_agents: BTreeSet<Id<Node>>) -> Evidence {
        let model = self.compiler.model();
        let switches = self.bridges.identified().map(|(bridge, switch)| {
            let refused =
                switch.shortfall.refused.iter().map(|(cookie, why)| (cookie.record(model), why.clone()));
            (bridge.clone(), SwitchEvidence { ports: switch.ports.clone(), refused: refused.collect() })
        });
        Evidence {
            model: model.clone(),
            reports: self.reports.clone(),
            connected_agents,
            switches: switches.collect(),
            uncompiled: self.compiler.faults().iter().map(|subject| subject.record()).collect(),
        }
    }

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
