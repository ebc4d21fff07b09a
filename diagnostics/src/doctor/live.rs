//! Runs the checks on the live cloud: compares the switches, and probes the tunnels.

use std::collections::BTreeSet;

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{Error, Health, Place};
use deuteron_topology::{Id, Node};

use super::{Diagnosis, Evidence, nodes, tunnels};

pub async fn diagnose(operator: &Operator, connected_agents: BTreeSet<Id<Node>>) -> Result<Diagnosis, Error> {
    let (differences, repairs) = (operator.diff(Place::default()).await?, operator.repairs().await?);
    let Health { model, reports, switches, uncompiled } = operator.health().await?;
    let evidence = Evidence { model, reports, connected_agents, switches, uncompiled };
    let mut found = nodes::drifted(&evidence, &differences);
    found.extend(nodes::repaired(&repairs, jiff::Timestamp::now()));
    found.extend(evidence.ailments());
    let (passed, lost) = operator.probe(tunnels::small_probes(&evidence)).await?;
    found.extend(tunnels::broken(&evidence, lost));
    let (_, lost) = operator.probe(tunnels::large_probes(&evidence, passed)).await?;
    found.extend(tunnels::too_narrow(&evidence, lost));
    Ok(found.into())
}
