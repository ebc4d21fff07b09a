//! Stores what the controller has found out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Model, Port};
use tokio::sync::watch;

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::error::Result;
use crate::plugins::appliances;
use crate::plugins::l3::{neighbours, upstream};
use crate::presence::Presence;
use crate::resource::Transaction;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A whole cloud's ports can turn ACTIVE at once. Requests must get their turn between the commits.
const MAX_PER_WRITE: usize = 512;

/// Ends when the controller or the store does.
pub(crate) async fn follow(
    cloud: Cloud,
    presence: Arc<Presence>,
    mut findings: watch::Receiver<Vec<StatusUpdate>>,
) {
    let mut models = cloud.store.watch();
    loop {
        let model = models.borrow_and_update().clone();
        let all = findings.borrow_and_update().clone();
        let any_offered = !all.is_empty();
        // An agent's coming changes neither the model nor the findings.
        let mut retries = all.iter().any(|finding| matches!(finding, StatusUpdate::Misplaced { .. }));
        let all = all.into_iter().map(|finding| among_connected(finding, &presence));
        // The write changes the model, which leads here again for the rest.
        let news = all.filter(|finding| is_news(finding, &model));
        let offered = in_turns(news.map(|finding| (project_of(&finding, &model), finding)), MAX_PER_WRITE);
        drop(model);

        if !offered.is_empty() {
            let write = move |tx: &mut Transaction| {
                for finding in &offered {
                    if let Err(error) = tx.attempt(|tx| apply(tx, finding)) {
                        tracing::warn!("cannot store {finding:?}: {error}");
                    }
                }
                Ok(())
            };
            if let Err(error) = cloud.write(Caller::system(), write).await {
                tracing::warn!("cannot store the controller's findings yet: {error}");
                retries = true;
            }
        }
        let open = tokio::select! {
            changed = findings.changed() => changed.is_ok(),
            // A change to the model can make news again of a finding that is still on offer.
            changed = models.changed(), if any_offered => changed.is_ok(),
            () = tokio::time::sleep(RETRY_AFTER), if retries => true,
        };
        if !open {
            return;
        }
    }
}

/// Empty for what concerns the cloud itself.
fn project_of(finding: &StatusUpdate, model: &Model) -> String {
    match finding {
        StatusUpdate::PortStatus { port, .. } | StatusUpdate::Migration { port, .. } => {
            model.get(*port).map(|port| port.meta.project_id.clone()).unwrap_or_default()
        }
        StatusUpdate::Neighbour { project_id, .. } => project_id.clone(),
        StatusUpdate::Failed { .. } | StatusUpdate::Upstream { .. } | StatusUpdate::Misplaced { .. } => {
            String::new()
        }
    }
}

/// Every project's first item, then every project's second, and so on.
fn in_turns<T>(items: impl Iterator<Item = (String, T)>, most: usize) -> Vec<T> {
    let (mut counts, mut ranked) = (HashMap::new(), Vec::new());
    for (project, item) in items {
        let turn = counts.entry(project).or_insert(0);
        *turn += 1;
        if *turn <= most {
            ranked.push((*turn, item));
        }
    }
    ranked.sort_by_key(|&(turn, _)| turn);
    ranked.into_iter().take(most).map(|(_, item)| item).collect()
}

fn among_connected(mut finding: StatusUpdate, presence: &Presence) -> StatusUpdate {
    if let StatusUpdate::Misplaced { better, .. } = &mut finding {
        better.retain(|&node| presence.absence(node).is_none());
    }
    finding
}

fn is_news(finding: &StatusUpdate, model: &Model) -> bool {
    match *finding {
        StatusUpdate::PortStatus { port, node, status, ofport } => model
            .get(port)
            .is_some_and(|port| port.node() == Some(node) && (port.status, port.ofport) != (status, ofport)),
        StatusUpdate::Failed { node, ref records } => {
            model.get(node).is_some_and(|node| node.failed != *records)
        }
        StatusUpdate::Migration { port, node_binding, progress } => {
            model.get(port).is_some_and(|port| port.lacks(node_binding, progress))
        }
        StatusUpdate::Neighbour { network, address, mac, .. } => {
            neighbours::is_news(model, network, address, mac)
        }
        StatusUpdate::Upstream { network, address, offer } => {
            upstream::is_news(model, network, address, offer)
        }
        StatusUpdate::Misplaced { appliance, node, ref better } => {
            !better.is_empty() && model.get(appliance).is_some_and(|appliance| appliance.node(model) == node)
        }
    }
}

fn apply(tx: &mut Transaction, finding: &StatusUpdate) -> Result<()> {
    // Other writes may have come first.
    if !is_news(finding, tx.model()) {
        return Ok(());
    }
    match *finding {
        StatusUpdate::PortStatus { port, status, ofport, .. } => {
            tx.change(port, |port: &mut Port| (port.status, port.ofport) = (status, ofport))
        }
        StatusUpdate::Failed { node, ref records } => tx.change(node, |node| node.failed = records.clone()),
        StatusUpdate::Migration { port, node_binding, progress } => {
            tx.change(port, |port: &mut Port| port.advance(node_binding, progress))
        }
        StatusUpdate::Neighbour { network, address, mac, ref project_id } => {
            neighbours::store(tx, network, address, mac, project_id)
        }
        StatusUpdate::Upstream { network, address, offer } => upstream::store(tx, network, address, offer),
        StatusUpdate::Misplaced { appliance, ref better, .. } => appliances::relocate(tx, appliance, better),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_projects_many_findings_leave_room_for_anothers() {
        let items = (0..1000).map(|number| ("heavy".into(), number)).chain([("quiet".into(), -1)]);
        assert_eq!(in_turns(items, 4), [0, -1, 1, 2]);
    }
}
