//! Keeps an appliance's health checks from blaming others for an outage of its own node.

use deuteron_topology::{Appliance, Model, Node};
use jiff::{SignedDuration, Timestamp};
use uuid::Uuid;

use super::{Job, job_of};
use crate::resource::{Registry, Result, Transaction};

/// A server notices an outage within this time.
const DETECTION_TIME: SignedDuration = SignedDuration::from_secs(10);

pub(super) fn register(registry: &mut Registry) {
    registry.extend::<Node>().updated(|tx, old, new| {
        let has_changed = (old.is_down, &old.dead_physnets) != (new.is_down, &new.dead_physnets);
        if has_changed && new.facts.gateway { node_changed(tx, old, new) } else { Ok(()) }
    });
}

fn node_changed(tx: &mut Transaction, old: &Node, new: &Node) -> Result<()> {
    let (model, now) = (tx.model().clone(), Timestamp::now());
    for appliance in model.all::<Appliance>().filter(|it| it.node(&model) == Some(new.id)) {
        let network = tx.get(tx.get(appliance.port)?.network)?;
        let Some(&job) = job_of(tx.hooks(), appliance.program) else { continue };
        let mut appliance = appliance.clone();
        match (network.is_lost_on(old), network.is_lost_on(new)) {
            (false, true) => {
                for (id, at) in std::mem::take(&mut appliance.failed_checks) {
                    if is_recent(at, now) && (job.health_differs)(&model, &appliance, id, true) {
                        (job.store_health)(tx, id, true)?;
                    }
                }
            }
            (true, false) => appliance.rejoined_at = Some(now),
            _ => continue,
        }
        tx.put(appliance)?;
    }
    Ok(())
}

fn is_recent(at: Timestamp, now: Timestamp) -> bool {
    now.duration_since(at) < DETECTION_TIME
}

/// Whether a failed check of this record counts. If so, it is noted, so that it can be taken back.
pub(super) fn accept_failure(model: &Model, job: &Job, appliance: &mut Appliance, id: Uuid) -> bool {
    let Some(recovery_time) = (job.recovery_time)(model, id) else { return true };
    let now = Timestamp::now();
    let is_recovering = appliance.rejoined_at.is_some_and(|at| now.duration_since(at) < recovery_time);
    if is_recovering || appliance.is_cut_off(model) {
        return false;
    }
    appliance.failed_checks.insert(id, now);
    true
}

pub(super) fn forget_old_failures(appliance: &mut Appliance) {
    let now = Timestamp::now();
    appliance.failed_checks.retain(|_, &mut at| is_recent(at, now));
}
