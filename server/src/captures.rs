//! The packet captures that this server wants of agents, and the way of their frames to whoever asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deuteron_protocol::capture::{Batch, Capture, End, MAX_CAPTURES};
use deuteron_topology::{Id, Node};
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

const MAX_OF_A_PROJECT: usize = 2;
/// Tenants together have this many on a server, and operators as many again.
const MAX_ON_SERVER: usize = 16;
/// Likewise.
const MAX_ON_NODE: usize = MAX_CAPTURES / 2;
/// A batch has some 128 KiB.
const MAX_UNREAD_BATCHES: usize = 32;

#[derive(Clone, Default)]
pub struct Captures(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// What each connected agent is told.
    wanted: HashMap<Id<Node>, watch::Sender<Vec<Capture>>>,
    running: HashMap<Uuid, Running>,
}

struct Running {
    node: Id<Node>,
    /// `None` for an operator's.
    project: Option<String>,
    /// `None` once the capture has ended. It counts until its client has gone.
    batches: Option<mpsc::Sender<Batch>>,
    /// The frames for which the client has had no room.
    missed: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CaptureError {
    #[error("its node's agent is not connected, or is of a release that cannot capture")]
    NoAgent,
    #[error("a project may run {MAX_OF_A_PROJECT} captures at once; end one first")]
    TooManyOfProject,
    #[error("too many captures are running; try again later")]
    TooMany,
}

/// The capture ends when this is dropped.
pub struct CaptureStream {
    captures: Captures,
    id: Uuid,
    /// It closes with no last batch if the agent's connection ends.
    pub batches: mpsc::Receiver<Batch>,
}

/// One agent's connection, for as long as it lasts.
pub(crate) struct CapturingAgent {
    captures: Captures,
    node: Id<Node>,
    wanted: watch::Receiver<Vec<Capture>>,
}

impl Captures {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `project` is `None` for an operator.
    pub fn start(
        &self,
        node: Id<Node>,
        project: Option<String>,
        capture: Capture,
    ) -> Result<CaptureStream, CaptureError> {
        let (mut state, id) = (self.state(), capture.id);
        let alike = || state.running.values().filter(|it| it.project.is_some() == project.is_some());
        if project.is_some() && alike().filter(|it| it.project == project).count() >= MAX_OF_A_PROJECT {
            return Err(CaptureError::TooManyOfProject);
        }
        if alike().count() >= MAX_ON_SERVER || alike().filter(|it| it.node == node).count() >= MAX_ON_NODE {
            return Err(CaptureError::TooMany);
        }
        state.wanted.get(&node).ok_or(CaptureError::NoAgent)?.send_modify(|wanted| wanted.push(capture));
        // One place is kept for the last batch.
        let (sender, batches) = mpsc::channel(MAX_UNREAD_BATCHES + 1);
        state.running.insert(id, Running { node, project, batches: Some(sender), missed: 0 });
        Ok(CaptureStream { captures: self.clone(), id, batches })
    }

    pub(crate) fn attach(&self, node: Id<Node>) -> CapturingAgent {
        let ((sender, wanted), mut state) = (watch::channel(Vec::new()), self.state());
        state.detach(node);
        state.wanted.insert(node, sender);
        CapturingAgent { captures: self.clone(), node, wanted }
    }
}

impl State {
    fn detach(&mut self, node: Id<Node>) {
        self.wanted.remove(&node);
        self.running.values_mut().filter(|it| it.node == node).for_each(|it| it.batches = None);
    }
}

impl CapturingAgent {
    /// Waits for a change of what the agent is to capture. Safe to cancel.
    pub async fn changed(&mut self) -> Option<Vec<Capture>> {
        self.wanted.changed().await.ok()?;
        Some(self.wanted.borrow_and_update().clone())
    }

    /// Never waits, so that a slow client does not hold up the agent's connection.
    pub fn take(&self, id: Uuid, mut batch: Batch) -> Option<()> {
        let mut state = self.captures.state();
        let running = state.running.get_mut(&id).filter(|it| it.node == self.node)?;
        let (sender, is_last) = (running.batches.as_ref()?, batch.end.is_some());
        batch.missed = batch.missed.saturating_add(std::mem::take(&mut running.missed));
        if let Some(End::Failed(why)) = &mut batch.end {
            *why = format!("{why:.200}").escape_debug().to_string();
        }
        if sender.capacity() > 1 || is_last {
            drop(sender.try_send(batch));
        } else {
            running.missed = batch.missed.saturating_add(batch.frames.len() as u64);
        }
        running.batches.take_if(|_| is_last);
        Some(())
    }
}

impl Drop for CapturingAgent {
    fn drop(&mut self) {
        let mut state = self.captures.state();
        // A newer connection may have taken its place.
        if state.wanted.get(&self.node).is_some_and(|it| it.subscribe().same_channel(&self.wanted)) {
            state.detach(self.node);
        }
    }
}

impl Drop for CaptureStream {
    fn drop(&mut self) {
        let mut state = self.captures.state();
        let node = state.running.remove(&self.id).map(|running| running.node);
        if let Some(wanted) = node.and_then(|node| state.wanted.get(&node)) {
            wanted.send_modify(|wanted| wanted.retain(|capture| capture.id != self.id));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use deuteron_protocol::capture::{Frame, Source};

    use super::*;

    fn capture() -> Capture {
        let source = Source { interface: Id::NIL, vlan: None };
        Capture {
            id: Uuid::new_v4(),
            source,
            filter: None,
            count: None,
            duration: Duration::ZERO,
            snaplen: 1,
        }
    }

    #[test]
    fn a_slow_client_is_told_how_many_frames_it_has_missed_and_no_other_node_can_feed_it() {
        let (captures, [own, other], wanted) = (Captures::default(), ["a", "b"].map(Node::id_of), capture());
        let (agent, stranger, id) = (captures.attach(own), captures.attach(other), wanted.id);
        let mut stream = captures.start(own, None, wanted).unwrap();
        let one =
            Batch { frames: vec![Frame { microseconds: 0, length: 1, bytes: vec![0] }], ..Batch::default() };
        assert_eq!(stranger.take(id, one.clone()), None);
        (0..100).for_each(|_| agent.take(id, one.clone()).unwrap());
        agent.take(id, Batch::last(End::Finished));
        let all = Vec::from_iter(std::iter::from_fn(|| stream.batches.try_recv().ok()));
        assert_eq!(all.len(), MAX_UNREAD_BATCHES + 1);
        assert_eq!(all.last(), Some(&Batch { missed: 68, ..Batch::last(End::Finished) }));
        drop(stream);
        assert!(agent.wanted.borrow().is_empty());
    }

    #[test]
    fn tenants_cannot_take_the_places_of_operators() {
        let (captures, node) = (Captures::default(), Node::id_of("a"));
        let start =
            |project: Option<usize>| captures.start(node, project.map(|it| it.to_string()), capture());
        assert_eq!(start(None).err(), Some(CaptureError::NoAgent));
        let _agent = captures.attach(node);
        let _held = Vec::from_iter((0..MAX_ON_NODE).map(|n| start(Some(n / MAX_OF_A_PROJECT)).unwrap()));
        assert_eq!(start(Some(0)).err(), Some(CaptureError::TooManyOfProject));
        assert_eq!(start(Some(99)).err(), Some(CaptureError::TooMany));
        assert!(start(None).is_ok());
    }
}
