//! What the server knows of its agents and its neighbours, for the doctor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deuteron_protocol::Leases;
use deuteron_topology::{Id, Model, Node};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cloud::Cloud;
use crate::outbox::Refusals;
use crate::plugins::agents::{Agent, AgentType};
use crate::presence::{AgentState, Presence};

/// A test commit that takes this long has failed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The outcome of one is reused for this long, however many ask.
const REUSE: Duration = Duration::from_secs(1);
/// Long enough for a database that works, and short enough for a page that polls.
const BRIEF_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Evidence {
    cloud: Cloud,
    presence: Arc<Presence>,
    refusals: Refusals,
    own_url: String,
    test_commit: watch::Sender<TestCommit>,
}

#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    pub own_url: String,
    pub has_live_peer: bool,
    /// Each of these three says what is wrong, if anything.
    pub database: Option<String>,
    pub nova: Option<String>,
    pub bus: Option<String>,
    /// Their URLs.
    pub dead_servers: Vec<String>,
}

#[derive(Default)]
struct TestCommit {
    running_since: Option<Instant>,
    ended: Option<Instant>,
    failure: Option<String>,
}

impl Evidence {
    pub(crate) fn new(cloud: Cloud, presence: Arc<Presence>, refusals: Refusals, own_url: String) -> Self {
        Self { cloud, presence, refusals, own_url, test_commit: watch::Sender::default() }
    }

    /// Only those that are connected.
    pub fn agents(&self) -> BTreeMap<Id<Node>, AgentState> {
        self.presence.agents()
    }

    /// The id under which the API lists a gateway's L3 agent, if that is enabled.
    pub fn l3_agent(model: &Model, node: Id<Node>) -> Option<uuid::Uuid> {
        model
            .get(Agent::id_of(node, AgentType::Routing))
            .filter(|it| it.admin_state_up)
            .map(|it| it.id.uuid())
    }

    /// Without `waits`, a database that hangs is named only by a later call.
    pub async fn neighbours(&self, waits: bool) -> Neighbours {
        let database = self.database_failure(if waits { WRITE_TIMEOUT } else { BRIEF_WAIT }).await;
        let view = self.cloud.cluster.view.borrow();
        Neighbours {
            own_url: self.own_url.clone(),
            has_live_peer: view.has_live_peer,
            database,
            nova: self.refusals.nova.borrow().clone(),
            bus: self.refusals.bus.borrow().clone(),
            dead_servers: view.dead_servers.clone(),
        }
    }

    /// The records with every write that any server has made so far. `None` if the database does not confirm that.
    pub async fn latest_model(&self, neighbours: &Neighbours, waits: bool) -> Option<Model> {
        // Only a server with a database of its own can have no peer. Any other may have one that it has not heard of.
        if *self.cloud.cluster.leases.borrow() != Leases::Sole {
            neighbours.database.is_none().then_some(())?;
            let wait = if waits { WRITE_TIMEOUT } else { BRIEF_WAIT * 2 };
            timeout(wait, self.cloud.store.refresh()).await.ok()?.ok()?;
        }
        Some(self.cloud.store.snapshot())
    }

    async fn database_failure(&self, wait: Duration) -> Option<String> {
        let now = Instant::now();
        let is_due = self.test_commit.send_if_modified(|it| {
            let is_due = it.running_since.is_none() && it.ended.is_none_or(|ended| now > ended + REUSE);
            it.running_since = it.running_since.or(is_due.then_some(now));
            is_due
        });
        if is_due {
            let (store, test_commit) = (self.cloud.store.clone(), self.test_commit.clone());
            tokio::spawn(async move {
                // The first may fail only on a connection that the database has long since closed.
                let failure = if store.can_write().await { None } else { store.try_write().await.err() };
                test_commit.send_replace(TestCommit {
                    running_since: None,
                    ended: Some(Instant::now()),
                    failure,
                });
            });
        }
        let mut commits = self.test_commit.subscribe();
        let overdue_at = commits.borrow().running_since.unwrap_or(now) + WRITE_TIMEOUT;
        drop(timeout_at(overdue_at.min(now + wait), commits.wait_for(|it| it.running_since.is_none())).await);
        let commit = commits.borrow();
        match commit.running_since {
            Some(since) if since.elapsed() >= WRITE_TIMEOUT => {
                Some(format!("a test commit has had no answer for {} s", WRITE_TIMEOUT.as_secs()))
            }
            // An old failure says nothing of now.
            _ => commit.failure.clone().filter(|_| commit.ended.is_some_and(|it| now < it + WRITE_TIMEOUT)),
        }
    }
}
