//! The packet-ins that wait for the controller. Projects take turns.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use deuteron_openflow::PacketIn;
use deuteron_protocol::DatapathId;
use tokio::sync::Notify;

use crate::pipeline::punt::ProjectHash;

const MAX_WAITING: usize = 4096;
/// A packet that comes during a batch waits for its end.
const BATCH: usize = 64;

type Packet = (DatapathId, PacketIn);

#[derive(Clone, Default)]
pub struct Packets(Arc<(Mutex<Queues>, Notify)>);

#[derive(Default)]
struct Queues {
    /// None is empty.
    by_share: HashMap<ProjectHash, VecDeque<Packet>>,
    turns: VecDeque<ProjectHash>,
    waiting: usize,
}

impl Packets {
    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether there was room. If not, the project with the most packets has lost one.
    pub fn push(&self, datapath: DatapathId, packet: PacketIn) -> bool {
        let had_room = self.queues().push(ProjectHash::of_packet(&packet), (datapath, packet));
        self.0.1.notify_one();
        had_room
    }

    /// Waits for some packets, and adds them to `batch`. Safe to cancel.
    pub async fn take(&self, batch: &mut Vec<Packet>) {
        while !self.queues().take(batch) {
            self.0.1.notified().await;
        }
    }
}

impl Queues {
    fn push(&mut self, share: ProjectHash, packet: Packet) -> bool {
        let has_room = self.waiting < MAX_WAITING;
        if !has_room {
            let own = self.by_share.get(&share).map_or(0, VecDeque::len);
            match self.by_share.values_mut().max_by_key(|queue| queue.len()) {
                Some(longest) if longest.len() > own + 1 => drop(longest.pop_back()),
                _ => return false,
            }
        }
        self.waiting += usize::from(has_room);
        let queue = self.by_share.entry(share).or_default();
        if queue.is_empty() {
            self.turns.push_back(share);
        }
        queue.push_back(packet);
        has_room
    }

    /// Says whether there were any.
    fn take(&mut self, batch: &mut Vec<Packet>) -> bool {
        let before = batch.len();
        batch.extend(std::iter::from_fn(|| self.pop()).take(BATCH));
        batch.len() > before
    }

    fn pop(&mut self) -> Option<Packet> {
        let share = self.turns.pop_front()?;
        let queue = self.by_share.get_mut(&share)?;
        let packet = queue.pop_front()?;
        self.waiting -= 1;
        if queue.is_empty() {
            self.by_share.remove(&share);
        } else {
            self.turns.push_back(share);
        }
        Some(packet)
    }
}

#[tokio::test]
async fn a_quiet_project_is_next_however_many_packets_another_has_waiting() {
    let (packets, mut batch) = (Packets::default(), Vec::new());
    let push = |project, datapath| {
        let userdata = ProjectHash::of(project).userdata().into();
        packets.push(DatapathId(datapath), PacketIn { userdata, ..PacketIn::default() })
    };
    assert_eq!((0..10_000).filter(|_| push("loud", 1)).count(), MAX_WAITING);
    push("quiet", 2);
    push("loud", 1);
    packets.take(&mut batch).await;
    assert_eq!(batch[1].0, DatapathId(2));
    while packets.queues().take(&mut batch) {}
    assert_eq!((batch.len(), packets.queues().waiting), (MAX_WAITING, 0));
}
