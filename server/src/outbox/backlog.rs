//! What waits for one destination, by project: which messages go next, and which are dropped for room.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};

use deuteron_store::{Offset, OutboxEntry, ProjectKey};

/// A batch takes no further message once it has this many bytes.
const BATCH_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Queue {
    /// Offsets and sizes, oldest first.
    messages: VecDeque<(Offset, u64)>,
    bytes: u64,
    /// The last message that was sent in this round.
    last_sent: Option<Offset>,
}

impl Queue {
    /// The oldest message that has not been sent in this round.
    fn next_unsent(&self) -> Option<(Offset, u64)> {
        let next = self.messages.partition_point(|&(offset, _)| Some(offset) <= self.last_sent);
        self.messages.get(next).copied()
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    projects: BTreeMap<ProjectKey, Queue>,
    bytes: u64,
    pub newest: Option<Offset>,
    last_served: ProjectKey,
}

impl Backlog {
    /// `entries` are in order, and some may be known already.
    pub fn add(&mut self, entries: &[OutboxEntry]) {
        for &OutboxEntry { offset, project, size } in entries {
            if Some(offset) > self.newest {
                let queue = self.projects.entry(project).or_default();
                queue.messages.push_back((offset, size));
                queue.bytes += size;
                (self.bytes, self.newest) = (self.bytes + size, Some(offset));
            }
        }
    }

    pub fn remove(&mut self, entry: &OutboxEntry) {
        let Some(queue) = self.projects.get_mut(&entry.project) else { return };
        if let Ok(index) = queue.messages.binary_search(&(entry.offset, entry.size)) {
            queue.messages.remove(index);
            queue.bytes -= entry.size;
            self.bytes -= entry.size;
        }
        if queue.messages.is_empty() {
            self.projects.remove(&entry.project);
        }
    }

    /// Makes every message eligible to be sent again.
    pub fn start_round(&mut self) {
        self.projects.values_mut().for_each(|queue| queue.last_sent = None);
        // After a switchover, the database may reuse an offset.
        self.newest.take_if(|_| self.projects.is_empty());
    }

    /// Takes one message from each project in turn. A message about several projects keeps its order relative
    /// to all others.
    pub fn next_batch(&mut self, max: usize) -> Vec<OutboxEntry> {
        let (mut batch, mut bytes, mut round_robin) = (Vec::new(), 0, self.round_robin());
        while batch.len() < max && bytes < BATCH_BYTES {
            let entry = if let Some(project) = round_robin.pop_front() {
                let several = self.projects.get(&ProjectKey::SEVERAL).and_then(Queue::next_unsent);
                let Some(entry) = self.take_next(project, several.map(|(offset, _)| offset)) else {
                    continue;
                };
                round_robin.push_back(project);
                self.last_served = project;
                entry
            } else {
                let Some(entry) = self.take_next(ProjectKey::SEVERAL, None) else { break };
                round_robin = self.round_robin();
                entry
            };
            bytes += entry.size;
            batch.push(entry);
        }
        batch
    }

    fn round_robin(&self) -> VecDeque<ProjectKey> {
        let after = self.projects.range((Excluded(self.last_served), Unbounded));
        let all = after.chain(self.projects.range(..=self.last_served)).map(|it| *it.0);
        all.filter(|&project| project != ProjectKey::SEVERAL).collect()
    }

    fn take_next(&mut self, project: ProjectKey, before: Option<Offset>) -> Option<OutboxEntry> {
        let queue = self.projects.get_mut(&project)?;
        let (offset, size) =
            queue.next_unsent().filter(|&(offset, _)| before.is_none_or(|end| offset < end))?;
        queue.last_sent = Some(offset);
        Some(OutboxEntry { offset, project, size })
    }

    /// Some of the messages that must be dropped to get within `limit`: the oldest of the project with the
    /// largest backlog.
    pub fn excess(&self, limit: u64, max: usize) -> Vec<OutboxEntry> {
        let mut left = self.bytes.saturating_sub(limit).min(BATCH_BYTES);
        let largest = (left > 0).then(|| self.projects.iter().max_by_key(|(_, queue)| queue.bytes)).flatten();
        let Some((&project, queue)) = largest else { return Vec::new() };
        let needed = queue.messages.iter().take(max).take_while(|&&(_, size)| {
            let is_needed = left > 0;
            left = left.saturating_sub(size);
            is_needed
        });
        needed.map(|&(offset, size)| OutboxEntry { offset, project, size }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_about_several_projects_keeps_its_place() {
        let (own, several) = (ProjectKey::of("own"), ProjectKey::SEVERAL);
        let entry =
            |(offset, project): (i64, ProjectKey)| OutboxEntry { offset: Offset(offset), project, size: 1 };
        let mut backlog = Backlog::default();
        backlog.add(&Vec::from_iter((0..).zip([own, own, own, several, several, own]).map(entry)));
        let mut next = || Vec::from_iter(backlog.next_batch(2).iter().map(|it| it.offset.0));
        assert_eq!([next(), next(), next(), next()], [vec![0, 1], vec![2, 3], vec![4, 5], vec![]]);
    }
}
