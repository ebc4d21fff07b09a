//! Probes without a dump of flows, which are cheap enough to repeat.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use deuteron_ofcontroller::operator::{Error, Probe};
use deuteron_server::Neighbours;

use super::cloud::Measured;
use super::live::{Doctor, compute};
use super::survey::Survey;
use super::{CloudState, Finding, probes};

const COST_OF_A_PROBE: Duration = Duration::from_millis(1);

pub struct Round {
    lost_small: Vec<Probe>,
    lost_large: Vec<Probe>,
    /// The wait for lost probes is no part of it.
    pub cost: Duration,
}

impl Doctor {
    pub async fn probe_once(&self) -> Result<Round, Error> {
        let started = Instant::now();
        let cloud = self.cloud(Neighbours::default(), Some(Measured::default())).await?;
        let plan: HashMap<_, _> = compute(move || {
            let plan = probes::plan(&Survey::of(&cloud));
            plan.into_iter().filter(|(probe, _)| has_flows(&cloud, probe)).collect()
        })
        .await?;
        let cost = started.elapsed() + COST_OF_A_PROBE * plan.len() as u32;
        let Measured { lost_small, lost_large, .. } = self.send(plan, Vec::new()).await?;
        Ok(Round { lost_small, lost_large, cost })
    }

    /// What the losses mean now. Those that a later fault explains are left out.
    pub async fn interpret(&self, round: &Round) -> Result<Vec<Finding>, Error> {
        let mut lost = [round.lost_small.clone(), round.lost_large.clone()];
        if lost.iter().all(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let mut cloud = self.cloud(Neighbours::default(), None).await?;
        compute(move || {
            lost.iter_mut().for_each(|lost| lost.retain(|probe| has_flows(&cloud, probe)));
            let [lost_small, lost_large] = lost;
            cloud.measured = Some(Measured { lost_small, lost_large, ..Measured::default() });
            probes::check(&Survey::of(&cloud))
        })
        .await
    }
}

/// Otherwise the network would be blamed for what a switch has dropped.
fn has_flows(cloud: &CloudState, probe: &Probe) -> bool {
    [probe.from, probe.to].into_iter().all(|node| !probes::lacks_flows(cloud, node))
}
