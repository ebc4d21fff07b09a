//! Runs the checks on the live cloud: compares the switches, and probes the tunnels.

use std::collections::BTreeSet;

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{BridgeFilter, Error, Health};
use deuteron_topology::{Id, Node};

use super::{CloudState, DoctorReport, nodes, tunnels};
use crate::Features;

pub async fn diagnose(
    operator: &Operator,
    features: Features,
    connected_agents: BTreeSet<Id<Node>>,
) -> Result<DoctorReport, Error> {
    let (differences, repairs) = (operator.diff(BridgeFilter::default()).await?, operator.repairs().await?);
    let Health { model, reports, switches, uncompiled } = operator.health().await?;
    let cloud = CloudState { model, reports, connected_agents, switches, uncompiled };
    let mut found = nodes::drifted(&cloud, &differences);
    found.extend(nodes::repaired(&repairs, jiff::Timestamp::now()));
    found.extend(cloud.findings(features));
    let (passed, lost) = operator.probe(tunnels::small_probes(&cloud)).await?;
    found.extend(tunnels::broken(&cloud, lost));
    let (_, lost) = operator.probe(tunnels::large_probes(&cloud, passed)).await?;
    found.extend(tunnels::mtu_too_small(&cloud, lost));
    Ok(found.into())
}
