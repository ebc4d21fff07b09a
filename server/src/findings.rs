//! Stores what the controller has found out.

use std::sync::Arc;
use std::time::Duration;

use deuteron_topology::{Finding, Model, Port};
use tokio::sync::watch;

use crate::access::Caller;
use crate::agents::Presence;
use crate::cloud::Cloud;
use crate::error::Result;
use crate::plugins::appliances;
use crate::plugins::l3::{neighbours, upstream};
use crate::resource::Transaction;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A whole cloud's ports can turn ACTIVE at once. Requests must get their turn between the commits.
const MOST_PER_WRITE: usize = 512;

/// Ends when the controller or the store does.
pub(crate) async fn follow(
    cloud: Cloud,
    presence: Arc<Presence>,
    mut findings: watch::Receiver<Vec<Finding>>,
) {
    let mut models = cloud.store.watch();
    loop {
        let model = models.borrow_and_update().clone();
        let all = findings.borrow_and_update().clone();
        let any_offered = !all.is_empty();
        // An agent's coming changes neither the model nor the findings.
        let mut retries = all.iter().any(|finding| matches!(finding, Finding::Misplaced { .. }));
        let all = all.into_iter().map(|finding| among_connected(finding, &presence));
        // The write changes the model, which leads here again for the rest.
        let news = all.filter(|finding| is_news(finding, &model));
        let offered: Vec<_> = news.take(MOST_PER_WRITE).collect();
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

fn among_connected(mut finding: Finding, presence: &Presence) -> Finding {
    if let Finding::Misplaced { better, .. } = &mut finding {
        better.retain(|&node| presence.absence(node).is_none());
    }
    finding
}

fn is_news(finding: &Finding, model: &Model) -> bool {
    match *finding {
        Finding::PortStatus { port, node, status, ofport } => model
            .get(port)
            .is_some_and(|port| port.node() == Some(node) && (port.status, port.ofport) != (status, ofport)),
        Finding::Failed { node, ref records } => model.get(node).is_some_and(|node| node.failed != *records),
        Finding::Migration { port, placement, progress } => {
            model.get(port).is_some_and(|port| port.lacks(placement, progress))
        }
        Finding::Neighbour { network, address, mac, .. } => neighbours::is_news(model, network, address, mac),
        Finding::Upstream { network, address, offer } => upstream::is_news(model, network, address, offer),
        Finding::Misplaced { appliance, node, ref better } => {
            !better.is_empty() && model.get(appliance).is_some_and(|appliance| appliance.node(model) == node)
        }
    }
}

fn apply(tx: &mut Transaction, finding: &Finding) -> Result<()> {
    // Other writes may have come first.
    if !is_news(finding, tx.model()) {
        return Ok(());
    }
    match *finding {
        Finding::PortStatus { port, status, ofport, .. } => {
            tx.change(port, |port: &mut Port| (port.status, port.ofport) = (status, ofport))
        }
        Finding::Failed { node, ref records } => tx.change(node, |node| node.failed = records.clone()),
        Finding::Migration { port, placement, progress } => {
            tx.change(port, |port: &mut Port| port.advance(placement, progress))
        }
        Finding::Neighbour { network, address, mac, ref project_id } => {
            neighbours::store(tx, network, address, mac, project_id)
        }
        Finding::Upstream { network, address, offer } => upstream::store(tx, network, address, offer),
        Finding::Misplaced { appliance, ref better, .. } => appliances::relocate(tx, appliance, better),
    }
}
