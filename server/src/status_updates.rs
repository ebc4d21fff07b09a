//! Stores the controller's status updates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Appliance, InstanceRole, Model, Port};
use tokio::sync::watch;

use crate::access::Caller;
use crate::agents::connection_copies;
use crate::cloud::Cloud;
use crate::error::Result;
use crate::plugins::appliances;
use crate::plugins::l3::{neighbours, scheduler, upstream};
use crate::presence::Presence;
use crate::resource::Transaction;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// All of a cloud's ports can become ACTIVE at once. Small batches let API requests commit in between.
const MAX_PER_WRITE: usize = 512;

/// Ends when the controller or the store does.
pub(crate) async fn run(
    cloud: Cloud,
    presence: Arc<Presence>,
    mut updates: watch::Receiver<Vec<StatusUpdate>>,
) {
    let mut models = cloud.store.watch();
    loop {
        let model = models.borrow_and_update().clone();
        let all = updates.borrow_and_update().clone();
        let any_pending = !all.is_empty();
        // An agent that connects changes neither the model nor the updates, so these need a timer.
        let mut retries = all.iter().any(|update| matches!(update, StatusUpdate::Misplaced { .. }));
        let all = all.into_iter().map(|update| narrow_move(update, &cloud, &presence));
        // The write changes the model, which wakes this loop for the next batch.
        let changes = all.filter(|update| would_change(update, &model));
        let batch = round_robin(changes.map(|update| (project_of(&update, &model), update)), MAX_PER_WRITE);
        drop(model);

        if !batch.is_empty() {
            let write = move |tx: &mut Transaction| {
                for update in &batch {
                    if let Err(error) = tx.attempt(|tx| apply(tx, update)) {
                        tracing::warn!("cannot store {update:?}: {error}");
                    }
                }
                Ok(())
            };
            if let Err(error) = cloud.write(Caller::system(), write).await {
                tracing::warn!("cannot store the controller's status updates yet: {error}");
                retries = true;
            }
        }
        let open = tokio::select! {
            changed = updates.changed() => changed.is_ok(),
            // After a change to the model, an update that was already stored may apply again.
            changed = models.changed(), if any_pending => changed.is_ok(),
            () = tokio::time::sleep(RETRY_AFTER), if retries => true,
        };
        if !open {
            return;
        }
    }
}

/// Returns an empty string for an update that belongs to no project.
fn project_of(update: &StatusUpdate, model: &Model) -> String {
    match update {
        StatusUpdate::PortStatus { port, .. } | StatusUpdate::Migration { port, .. } => {
            model.get(*port).map(|port| port.meta.project_id.clone()).unwrap_or_default()
        }
        StatusUpdate::Neighbour { project_id, .. } => project_id.clone(),
        StatusUpdate::Failed { .. }
        | StatusUpdate::Liveness { .. }
        | StatusUpdate::DeadPhysnets { .. }
        | StatusUpdate::GatewayOrder { .. }
        | StatusUpdate::Upstream { .. }
        | StatusUpdate::Misplaced { .. }
        | StatusUpdate::SuccessorReady { .. }
        | StatusUpdate::HandoverOver { .. } => String::new(),
    }
}

/// Every project's first item, then every project's second, and so on.
fn round_robin<T>(items: impl Iterator<Item = (String, T)>, limit: usize) -> Vec<T> {
    let (mut counts, mut ranked) = (HashMap::new(), Vec::new());
    for (project, item) in items {
        let round = counts.entry(project).or_insert(0);
        *round += 1;
        if *round <= limit {
            ranked.push((*round, item));
        }
    }
    ranked.sort_by_key(|&(round, _)| round);
    ranked.into_iter().take(limit).map(|(_, item)| item).collect()
}

/// Applies what the controller does not know.
fn narrow_move(mut update: StatusUpdate, cloud: &Cloud, presence: &Presence) -> StatusUpdate {
    if let StatusUpdate::Misplaced { better, may_hand_over, .. } = &mut update {
        // An older server knows no handovers.
        *may_hand_over &= !cloud.cluster.has_older_server();
        better.retain(|&node| presence.absence(node).is_none());
    }
    update
}

fn would_change(update: &StatusUpdate, model: &Model) -> bool {
    match *update {
        StatusUpdate::PortStatus { port, node, status, ofport } => model
            .get(port)
            .is_some_and(|port| port.node() == Some(node) && (port.status, port.ofport) != (status, ofport)),
        StatusUpdate::Failed { node, ref records } => {
            model.get(node).is_some_and(|node| node.failed != *records)
        }
        StatusUpdate::Liveness { node, is_down } => {
            model.get(node).is_some_and(|node| node.is_down != is_down)
        }
        StatusUpdate::DeadPhysnets { node, ref physnets } => {
            model.get(node).is_some_and(|node| node.dead_physnets != *physnets)
        }
        StatusUpdate::GatewayOrder { router, ref from, .. } => {
            model.get(router).is_some_and(|router| router.gateway_nodes().iter().map(|it| &it.node).eq(from))
        }
        StatusUpdate::Migration { port, node_binding, progress } => {
            model.get(port).is_some_and(|port| port.lacks(node_binding, progress))
        }
        StatusUpdate::Neighbour { network, address, mac, .. } => {
            neighbours::would_change(model, network, address, mac)
        }
        StatusUpdate::Upstream { network, address, offer } => {
            upstream::would_change(model, network, address, offer)
        }
        StatusUpdate::Misplaced { appliance, node, ref better, .. } => {
            let is_there = |it: &Appliance| it.node(model) == node && it.handover.is_none();
            !better.is_empty() && model.get(appliance).is_some_and(is_there)
        }
        StatusUpdate::SuccessorReady { appliance, port } => model
            .get(appliance)
            .is_some_and(|it| it.instances().any(|it| it == (port, InstanceRole::Starting))),
        StatusUpdate::HandoverOver { appliance, port } => {
            model.get(appliance).and_then(|it| it.handover.as_ref()).is_some_and(|it| it.port == port)
        }
    }
}

fn apply(tx: &mut Transaction, update: &StatusUpdate) -> Result<()> {
    // Other writes may have come first.
    if !would_change(update, tx.model()) {
        return Ok(());
    }
    match *update {
        StatusUpdate::PortStatus { port, status, ofport, .. } => {
            tx.change(port, |port: &mut Port| (port.status, port.ofport) = (status, ofport))
        }
        StatusUpdate::Failed { node, ref records } => tx.change(node, |node| node.failed = records.clone()),
        StatusUpdate::Liveness { node, is_down } => {
            let state = if is_down { "does not answer" } else { "answers again" };
            tracing::info!(host = tx.get(node)?.host(), "a node {state}");
            tx.change(node, |node| node.is_down = is_down)?;
            connection_copies::forget_those_to(tx, node)
        }
        StatusUpdate::DeadPhysnets { node, ref physnets } => tx.change(node, |node| {
            tracing::info!(
                host = node.host(),
                "the physical networks that a gateway cannot serve are now {physnets:?}"
            );
            node.dead_physnets = physnets.clone();
        }),
        StatusUpdate::GatewayOrder { router, ref to, .. } => scheduler::reorder(tx, router, to),
        StatusUpdate::Migration { port, node_binding, progress } => {
            tx.change(port, |port: &mut Port| port.advance(node_binding, progress))
        }
        StatusUpdate::Neighbour { network, address, mac, ref project_id } => {
            neighbours::store(tx, network, address, mac, project_id)
        }
        StatusUpdate::Upstream { network, address, offer } => upstream::store(tx, network, address, offer),
        StatusUpdate::Misplaced { appliance, may_hand_over, ref better, .. } => match better.first() {
            Some(_) if may_hand_over => appliances::hand_over(tx, appliance, better),
            Some(&node) => appliances::relocate(tx, appliance, node),
            None => Ok(()),
        },
        StatusUpdate::SuccessorReady { appliance, .. } => appliances::switch_over(tx, appliance),
        StatusUpdate::HandoverOver { appliance, .. } => appliances::end_handover(tx, appliance),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_projects_updates_do_not_starve_anothers() {
        let items = (0..1000).map(|number| ("heavy".into(), number)).chain([("quiet".into(), -1)]);
        assert_eq!(round_robin(items, 4), [0, -1, 1, 2]);
    }
}
