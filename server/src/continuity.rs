//! Whether the database continues what the nodes have seen.
//!
//! An older copy thinks that addresses are free which the switches still give to their first owners. So it takes
//! no writes until an operator has accepted it, and the switches follow it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use deuteron_store::{Store, WriteError};
use deuteron_topology::{Id, LogPosition, Node};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long a server that starts holds writes for the first agent's word. Agents try twice a second.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Continuity {
    store: Store,
    nodes: Arc<watch::Sender<Nodes>>,
    first_agent_deadline: Instant,
}

#[derive(Default)]
struct Nodes {
    agreeing: BTreeSet<Id<Node>>,
    /// Each with a position that the database lacks.
    ahead: BTreeMap<Id<Node>, LogPosition>,
}

impl Continuity {
    pub fn new(store: Store) -> Self {
        let has_nodes = store.snapshot().all::<Node>().next().is_some();
        let wait = if has_nodes { FIRST_AGENT_TIMEOUT } else { Duration::ZERO };
        Self { store, nodes: Arc::default(), first_agent_deadline: Instant::now() + wait }
    }

    /// Says whether the database continues the position that the node has seen, and remembers that.
    pub async fn check(&self, node: Id<Node>, position: Option<LogPosition>) -> Result<bool, String> {
        let lacking = match position {
            Some(position) if !self.store.continues(position).await? => Some(position),
            _ => None,
        };
        self.nodes.send_modify(|Nodes { agreeing, ahead }| match lacking {
            Some(position) => _ = (agreeing.remove(&node), ahead.insert(node, position)),
            None => _ = (agreeing.insert(node), ahead.remove(&node)),
        });
        Ok(lacking.is_none())
    }

    /// One node alone cannot stop a cloud's writes while more nodes agree with the database.
    pub async fn is_stale(&self) -> bool {
        loop {
            let witness = {
                let Nodes { agreeing, ahead } = &*self.nodes.borrow();
                ahead
                    .first_key_value()
                    .filter(|_| ahead.len() >= agreeing.len())
                    .map(|(&node, &at)| (node, at))
            };
            let Some((node, position)) = witness else { return false };
            // An operator may have accepted the database since.
            if self.check(node, Some(position)).await != Ok(true) {
                return true;
            }
        }
    }

    pub async fn allow_write(&self) -> Result<(), WriteError> {
        if Instant::now() < self.first_agent_deadline {
            let mut nodes = self.nodes.subscribe();
            let heard = nodes.wait_for(|it| !(it.agreeing.is_empty() && it.ahead.is_empty()));
            drop(timeout_at(self.first_agent_deadline, heard).await);
        }
        if self.is_stale().await { Err(WriteError::NotContinued) } else { Ok(()) }
    }
}
