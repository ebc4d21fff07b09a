//! Gathers the evidence of the live cloud, and runs the checks on it.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::time::Duration;

use deuteron_ofcontroller::Operator;
use deuteron_ofcontroller::operator::{BridgeFilter, Difference, Error, Health, Probe};
use deuteron_server::{Continuity, Evidence, Neighbours, Server};
use deuteron_topology::Node;

use super::cloud::Measured;
use super::survey::Survey;
use super::{CloudState, DoctorReport, findings, flows, neighbours, probes};
use crate::Features;

/// A node that has just died is still heard for three intervals of BFD, which are a second long in a new session.
const BFD_LAG: Duration = Duration::from_millis(3500);

#[derive(Clone)]
pub struct Doctor {
    operator: Operator,
    features: Features,
    evidence: Evidence,
    continuity: Continuity,
}

impl Doctor {
    pub fn new(server: &Server, operator: Operator, features: Features) -> Self {
        Self { operator, features, evidence: server.evidence(), continuity: server.continuity() }
    }

    /// The findings that need no flow dump, probe or other wait.
    pub async fn observe(&self) -> Result<DoctorReport, Error> {
        if self.continuity.is_stale().await {
            return Ok(vec![neighbours::stale_database()].into());
        }
        let neighbours = self.evidence.neighbours(false).await;
        self.judge(self.cloud(neighbours, None).await?).await
    }

    /// All findings. It reads every switch, and sends probes.
    pub async fn diagnose(&self) -> Result<DoctorReport, Error> {
        if self.continuity.is_stale().await {
            return Ok(vec![neighbours::stale_database()].into());
        }
        let (differences, neighbours) =
            tokio::join!(self.operator.diff(BridgeFilter::default()), self.evidence.neighbours(true));
        let measured = self.probe(differences?, neighbours.clone()).await?;
        self.judge(self.cloud(neighbours, Some(measured)).await?).await
    }

    async fn probe(&self, differences: Vec<Difference>, neighbours: Neighbours) -> Result<Measured, Error> {
        let so_far = Measured { differences: differences.clone(), ..Measured::default() };
        let cloud = self.cloud(neighbours, Some(so_far)).await?;
        let (plan, waits_for_bfd) = compute(move || {
            let survey = Survey::of(&cloud);
            let plan: HashMap<_, _> = probes::plan(&survey).into_iter().collect();
            (plan, survey.nodes.keys().any(|&node| survey.forwards(node)))
        })
        .await?;
        if waits_for_bfd {
            tokio::time::sleep(BFD_LAG).await;
        }
        self.send(plan, differences).await
    }

    pub(super) async fn send(
        &self,
        plan: HashMap<Probe, Option<u16>>,
        differences: Vec<Difference>,
    ) -> Result<Measured, Error> {
        let (passed, lost_small) = self.operator.probe(plan.keys().cloned().collect()).await?;
        let large =
            passed.into_iter().filter_map(|probe| Some(Probe { bytes: (*plan.get(&probe)?)?, ..probe }));
        let (_, lost_large) = self.operator.probe(large.collect()).await?;
        Ok(Measured { differences, lost_small, lost_large })
    }

    pub(super) async fn cloud(
        &self,
        neighbours: Neighbours,
        measured: Option<Measured>,
    ) -> Result<CloudState, Error> {
        let Health { model, reports, switches, uncompiled, upstreams } = self.operator.health().await?;
        let agents = self.evidence.agents();
        let latest = self.evidence.latest_model(&neighbours, measured.is_some()).await;
        let mut cloud = CloudState {
            model,
            latest,
            reports,
            agents,
            switches,
            uncompiled,
            upstreams,
            neighbours,
            measured,
            namesakes: Default::default(),
        };
        // A connection stays open for a while after its other end has hung or been cut off.
        let unread = cloud.measured.iter().flat_map(|it| &it.differences).filter(|it| it.problem.is_some());
        let unread = unread.filter_map(|Difference { node, bridge, .. }| {
            let node = Node::id_of(node);
            Some((node, cloud.report(node)?.bridges.iter().find(|it| it.name == *bridge)?.role.clone()))
        });
        for bridge in Vec::from_iter(unread) {
            cloud.switches.remove(&bridge);
        }
        Ok(cloud)
    }

    async fn judge(&self, cloud: CloudState) -> Result<DoctorReport, Error> {
        let features = self.features;
        let mut found = compute(move || findings(&cloud, features)).await?;
        found.extend(flows::repaired(&self.operator.repairs().await?, jiff::Timestamp::now()));
        Ok(found.into())
    }
}

/// The checks visit every port, which must not hold up the server's other requests.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| error.try_into_panic().map_or(Error::Stopped, |panic| resume_unwind(panic)))
}
