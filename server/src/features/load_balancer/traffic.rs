//! What load balancers have carried. Switches and HAProxy count it, and none of it is stored.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use deuteron_protocol::features::load_balancer::Counters;
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::{Id, Node};
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::Semaphore;
use uuid::Uuid;

/// A reading asks every node that holds the balancer, so only few may run at once.
const MAX_READINGS: usize = 4;

pub(crate) type ReadFlows = Box<dyn Fn(Vec<Id<Listener>>) -> BoxFuture<'static, Counters> + Send + Sync>;

pub(crate) struct Traffic {
    pub read_flows: OnceLock<ReadFlows>,
    readings: Semaphore,
    proxied: Mutex<HashMap<Id<Node>, BTreeMap<Uuid, Counters>>>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            read_flows: OnceLock::new(),
            readings: Semaphore::new(MAX_READINGS),
            proxied: Mutex::default(),
        }
    }
}

impl Traffic {
    pub fn note(&self, node: Id<Node>, by_listener: BTreeMap<Uuid, Counters>) {
        self.proxied().insert(node, by_listener);
    }

    /// `node` runs the listeners' HAProxy, if they have one.
    pub async fn of(&self, listeners: Vec<Id<Listener>>, node: Option<Id<Node>>) -> Counters {
        let _turn = self.readings.acquire().await;
        let flows = OptionFuture::from(self.read_flows.get().map(|read| read(listeners.clone()))).await;
        let proxied = self.proxied();
        let reported = node.and_then(|node| proxied.get(&node));
        listeners.iter().filter_map(|id| reported?.get(&id.uuid()).copied()).chain(flows).sum()
    }

    fn proxied(&self) -> MutexGuard<'_, HashMap<Id<Node>, BTreeMap<Uuid, Counters>>> {
        self.proxied.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
