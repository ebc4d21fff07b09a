//! Whether the database continues what the nodes have seen.
//!
//! An older copy thinks that addresses are free which the switches still give to their first owners. So it takes
//! no writes until an operator has accepted it, and the switches follow it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deuteron_store::{Store, WriteError};
use deuteron_topology::{Id, LogPosition, Node};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long a server that starts holds writes for the first agent's word. Agents try twice a second.
const FIRST_AGENT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Continuity {
    store: Store,
    nodes: Arc<watch::Sender<Nodes>>,
    first_agent_deadline: Arc<OnceLock<Instant>>,
}

#[derive(Default)]
struct Nodes {
    has_heard_any: bool,
    agreeing: BTreeSet<Id<Node>>,
    /// Each with a position that the database lacks.
    ahead: BTreeMap<Id<Node>, LogPosition>,
}

impl Continuity {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, nodes: Arc::default(), first_agent_deadline: Arc::default() }
    }

    /// Call it when agents can connect.
    pub(crate) fn start(&self) {
        if self.store.snapshot().all::<Node>().next().is_some() {
            self.first_agent_deadline.get_or_init(|| Instant::now() + FIRST_AGENT_TIMEOUT);
        }
    }

    /// Says whether the database continues the position that the node has seen, and remembers that.
    pub(crate) async fn check(&self, node: Id<Node>, position: Option<LogPosition>) -> Result<bool, String> {
        let lacking = match position {
            Some(position) if !self.store.continues(position).await? => Some(position),
            _ => None,
        };
        self.nodes.send_modify(|nodes| {
            nodes.has_heard_any = true;
            nodes.agreeing.remove(&node);
            nodes.ahead.remove(&node);
            match lacking {
                Some(position) => _ = nodes.ahead.insert(node, position),
                None => nodes.agreeing.extend(position.map(|_| node)),
            }
        });
        Ok(lacking.is_none())
    }

    /// A node whose word makes the database stale. One alone cannot stop a cloud in which several agree.
    fn witness(&self) -> Option<(Id<Node>, LogPosition)> {
        let (nodes, model) = (self.nodes.borrow(), self.store.snapshot());
        let mut ahead =
            nodes.ahead.iter().filter(|(node, _)| !model.get(**node).is_some_and(|it| it.is_revoked(&model)));
        let (&node, &position) = ahead.next()?;
        (nodes.agreeing.len() < 2 || ahead.next().is_some()).then_some((node, position))
    }

    pub async fn is_stale(&self) -> bool {
        while let Some((node, position)) = self.witness() {
            // An operator may have accepted the database since.
            if self.check(node, Some(position)).await != Ok(true) {
                return true;
            }
        }
        false
    }

    pub(crate) async fn allow_write(&self) -> Result<(), WriteError> {
        if let Some(&deadline) =
            self.first_agent_deadline.get().filter(|&&deadline| Instant::now() < deadline)
        {
            drop(timeout_at(deadline, self.nodes.subscribe().wait_for(|nodes| nodes.has_heard_any)).await);
        }
        if self.is_stale().await { Err(WriteError::NotContinued) } else { Ok(()) }
    }
}
