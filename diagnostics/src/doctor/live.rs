//! Gathers the evidence of the live cloud, and runs the checks on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{BridgeFilter, Error, Health};
use deuteron_server::{Continuity, Server};
use deuteron_topology::{Id, Node};

use super::{CloudState, DoctorReport, nodes, tunnels};
use crate::Features;

#[derive(Clone)]
pub struct Doctor {
    operator: Operator,
    features: Features,
    connected_agents: Arc<dyn Fn() -> BTreeSet<Id<Node>> + Send + Sync>,
    continuity: Continuity,
}

impl Doctor {
    pub fn new(server: &Server, operator: Operator, features: Features) -> Self {
        let connected_agents = Arc::new(server.connected_agents());
        Self { operator, features, connected_agents, continuity: server.continuity() }
    }

    /// The findings that need no flow dump, probe or other wait.
    pub async fn observe(&self) -> Result<DoctorReport, Error> {
        if self.continuity.is_stale().await {
            return Ok(DoctorReport::of_stale_database());
        }
        let mut found = self.cloud().await?.findings(self.features);
        found.extend(nodes::repaired(&self.operator.repairs().await?, jiff::Timestamp::now()));
        Ok(found.into())
    }

    /// All findings. It reads every switch, and sends probes.
    pub async fn diagnose(&self) -> Result<DoctorReport, Error> {
        if self.continuity.is_stale().await {
            return Ok(DoctorReport::of_stale_database());
        }
        let operator = &self.operator;
        let differences = operator.diff(BridgeFilter::default()).await?;
        let (mut found, cloud) = (self.observe().await?.findings, self.cloud().await?);
        found.extend(nodes::drifted(&cloud, &differences));
        let (passed, lost) = operator.probe(tunnels::small_probes(&cloud)).await?;
        found.extend(tunnels::broken(&cloud, lost));
        let (_, lost) = operator.probe(tunnels::large_probes(&cloud, passed)).await?;
        found.extend(tunnels::mtu_too_small(&cloud, lost));
        Ok(found.into())
    }

    async fn cloud(&self) -> Result<CloudState, Error> {
        let Health { model, reports, switches, uncompiled } = self.operator.health().await?;
        Ok(CloudState { model, reports, connected_agents: (self.connected_agents)(), switches, uncompiled })
    }
}
