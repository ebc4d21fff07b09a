//! Passes the connections that a draining gateway sends on to the controller, and records each round that is done.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use deuteron_protocol::connections::{Connection, ConnectionBatch};
use deuteron_topology::{ConnectionCopy, Id, Model, Node, Router};
use futures_util::future::BoxFuture;

use crate::access::Caller;
use crate::cloud::Cloud;

type Copy =
    dyn Fn(Id<Router>, Id<Node>, Vec<Connection>) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

/// The controller's part. It is unset if the server has no controller.
#[derive(Default)]
pub(crate) struct ConnectionCopier(pub OnceLock<Box<Copy>>);

/// What one agent is sending.
#[derive(Default)]
pub(super) struct Copies {
    /// The nodes that have missed a batch since the last round ended.
    failed: BTreeSet<Id<Node>>,
}

impl Copies {
    pub async fn take(&mut self, cloud: &Cloud, node: Id<Node>, batch: ConnectionBatch) -> Option<()> {
        let (model, to) = (cloud.store.snapshot(), batch.copy.to);
        let router = router_if_due(&model, node, batch.slot, batch.copy)?;
        // Another agent leaves the userspace datapath checking sequence numbers, which the copies lack.
        model.get(to).filter(|it| it.facts.capabilities.takes_handovers && !self.failed.contains(&to))?;
        let copy = cloud.registry.state::<ConnectionCopier>()?.0.get()?;
        let mut connections = batch.connections;
        connections.truncate(ConnectionBatch::MAX_CONNECTIONS);
        if let Err(error) = copy(router, to, connections).await {
            tracing::warn!(host = model.get(to)?.host(), "cannot copy connections to a gateway yet: {error}");
            self.failed.insert(to);
        }
        Some(())
    }

    /// The agent repeats a round that stays due.
    pub async fn finish(&mut self, cloud: &Cloud, node: Id<Node>, mut rounds: Vec<(u16, ConnectionCopy)>) {
        let failed = std::mem::take(&mut self.failed);
        rounds.retain(|(_, copy)| !failed.contains(&copy.to));
        let stored = cloud.write(Caller::system(), move |tx| {
            let done = rounds
                .iter()
                .filter_map(|&(slot, it)| Some((router_if_due(tx.model(), node, slot, it)?, it)));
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
    let is_draining = |node| model.get::<Node>(node).is_some_and(|node| node.is_draining);
    (model.get(node)?.copy_due(router, is_draining) == Some(copy)).then_some(router.id)
}
