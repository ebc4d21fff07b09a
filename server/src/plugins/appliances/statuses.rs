//! Stores what agents report of their appliances.

use deuteron_protocol::appliance::{ApplianceStatus, ApplianceStatuses};
use deuteron_topology::{Appliance, Handover, HandoverProgress, HandoverStep, Id, Model, Node};
use uuid::Uuid;

use super::{Job, job_of, outages};
use crate::access::Caller;
use crate::cloud::Cloud;
use crate::resource::Transaction;

const MAX_PROBLEM_BYTES: usize = 300;

/// What a report has that the model lacks.
struct News {
    appliance: Appliance,
    health: Vec<(Uuid, bool)>,
}

/// The agent repeats its report, so a write that fails is not lost.
pub(crate) async fn store_statuses(cloud: &Cloud, node: Id<Node>, mut statuses: ApplianceStatuses) {
    let jobs = cloud.registry.hooks::<Job>();
    jobs.iter().for_each(|job| (job.on_report)(&cloud.registry, node, &statuses));
    let model = cloud.store.snapshot();
    statuses.retain(|&id, status| news(jobs, &model, node, id, status).is_some());
    if statuses.is_empty() {
        return;
    }
    let write = move |tx: &mut Transaction| {
        for (id, status) in statuses {
            let Some(News { appliance, health }) = news(tx.hooks(), tx.model(), node, id, &status) else {
                continue;
            };
            let Some(&Job { store_health, .. }) = job_of(tx.hooks(), appliance.program) else { continue };
            health.into_iter().try_for_each(|(id, works)| store_health(tx, id, works))?;
            tx.put(appliance)?;
        }
        Ok(())
    };
    if let Err(error) = cloud.write(Caller::system(), write).await {
        tracing::warn!("cannot store the state of a node's appliances yet: {error}");
    }
}

/// A node can report only on its own instances.
fn news(
    jobs: &[Job],
    model: &Model,
    node: Id<Node>,
    id: Id<Appliance>,
    status: &ApplianceStatus,
) -> Option<News> {
    let stored = model.get(id)?;
    let job = job_of(jobs, stored.program)?;
    let health = status.health.iter().map(|(&id, &works)| (id, works));
    let mut health =
        Vec::from_iter(health.filter(|&(id, works)| (job.health_differs)(model, stored, id, works)));
    let problem = status.problem.as_ref();
    let problem =
        problem.map(|it| it[..it.floor_char_boundary(MAX_PROBLEM_BYTES)].replace(char::is_control, " "));
    let mut appliance = stored.clone();
    if stored.node(model) == Some(node) {
        appliance.problem = problem;
        health.retain(|&(id, works)| works || outages::accept_failure(model, job, &mut appliance, id));
        if !health.is_empty() {
            outages::forget_old_failures(&mut appliance);
        }
    } else {
        let second = appliance.handover.as_mut().filter(|it| it.role() == status.role)?;
        model.get(second.port).filter(|port| port.node() == Some(node))?;
        let misses_some = health.drain(..).any(|(id, works)| !works && (job.can_prepare)(model, id));
        second.progress = match (problem, &*second) {
            (Some(problem), _) => HandoverProgress::Failed(problem),
            (None, Handover { step: HandoverStep::Starting, .. }) if misses_some => HandoverProgress::Busy,
            (None, _) if status.is_busy => HandoverProgress::Busy,
            (None, _) => HandoverProgress::Done,
        };
    }
    (appliance != *stored || !health.is_empty()).then_some(News { appliance, health })
}
