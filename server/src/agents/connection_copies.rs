//! Passes the connections that a draining gateway sends on to the controller, and records each round that is done.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use deuteron_protocol::connections::{Connection, ConnectionBatch};
use deuteron_topology::{ConnectionCopy, Id, Model, Node, Router};
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::resource::{self, Transaction};

/// The agent hears nothing from its server while a batch is under way.
const BATCH_TIMEOUT: Duration = Duration::from_secs(5);

type CopyFn =
    dyn Fn(Id<Router>, Id<Node>, Vec<Connection>) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

/// The controller's part. It is unset if the server has no controller.
#[derive(Default)]
pub(crate) struct ConnectionCopier(pub OnceLock<Box<CopyFn>>);

/// What one agent has sent on this connection since its last round ended.
#[derive(Default)]
pub(super) struct Copies {
    batches: usize,
    /// The nodes that have missed one.
    failed: BTreeSet<Id<Node>>,
}

impl Copies {
    pub async fn take(&mut self, cloud: &Cloud, node: Id<Node>, batch: ConnectionBatch) {
        self.batches += 1;
        let (model, ConnectionBatch { slot, copy, mut connections }) = (cloud.store.snapshot(), batch);
        // An older agent leaves the userspace datapath checking sequence numbers, which the copies lack.
        if !self.failed.contains(&copy.to)
            && let Some(to) = model.get(copy.to).filter(|it| it.facts.capabilities.takes_handovers)
            && let Some(router) = router_if_due(&model, node, slot, copy)
            && let Some(copier) = cloud.registry.state::<ConnectionCopier>().and_then(|it| it.0.get())
        {
            connections.truncate(ConnectionBatch::MAX_CONNECTIONS);
            let outcome = timeout(BATCH_TIMEOUT, copier(router, to.id, connections)).await;
            if let Err(error) = outcome.unwrap_or_else(|elapsed| Err(elapsed.to_string())) {
                tracing::warn!(host = to.host(), "cannot copy connections to a gateway yet: {error}");
                self.failed.insert(to.id);
            }
        }
    }

    /// The agent repeats a round that stays due.
    pub async fn finish(
        &mut self,
        cloud: &Cloud,
        node: Id<Node>,
        mut rounds: Vec<(u16, ConnectionCopy)>,
        batches: usize,
    ) {
        let received = std::mem::take(self);
        rounds.retain(|(_, copy)| received.batches == batches && !received.failed.contains(&copy.to));
        let stored = cloud.write(Caller::system(), move |tx| {
            let done = rounds
                .iter()
                .filter_map(|&(slot, it)| Some((router_if_due(tx.model(), node, slot, it)?.uuid(), it)));
            let done = Vec::from_iter(done);
            tx.change(node, |node| node.copied.extend(done))
        });
        if let Err(error) = stored.await {
            tracing::warn!("cannot record that a gateway's connections are copied yet: {error}");
        }
    }
}

/// A node may fill only the zones of its own routers, and only when it is asked to.
fn router_if_due(model: &Model, node: Id<Node>, slot: u16, copy: ConnectionCopy) -> Option<Id<Router>> {
    let router: &Router = model.get(model.holder(Node::slots(node).claim(slot))?.id()?)?;
    (model.get(node)?.copy_due(router, |it| model.get(it)) == Some(copy)).then_some(router.id)
}

/// A gateway that has been away may have lost what it was given.
pub(crate) fn forget_those_to(tx: &mut Transaction, node: Id<Node>) -> resource::Result<()> {
    let senders =
        tx.model().referrers::<Node>(Node::GATEWAYS).filter(|it| it.copied.values().any(|it| it.to == node));
    let senders = Vec::from_iter(senders.map(|it| it.id));
    senders.into_iter().try_for_each(|id| tx.change(id, |sender| sender.copied.retain(|_, it| it.to != node)))
}
