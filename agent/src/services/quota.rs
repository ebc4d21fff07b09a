//! Bounds what each port and each project may have in progress, so that none can crowd out another.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::directory::Directory;

/// A project may have this many times a port's limit, and the whole node that many.
const PORTS_PER_PROJECT: usize = 16;
const PORTS_PER_NODE: usize = 128;

pub struct Quota {
    per_port: usize,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    by_slot: HashMap<u16, usize>,
    by_project: HashMap<String, usize>,
    total: usize,
}

/// Is given back when it is dropped.
pub struct Permit {
    slot: u16,
    project: String,
    taken: Arc<Mutex<Taken>>,
}

impl Quota {
    pub fn new(per_port: usize) -> Self {
        Self { per_port, taken: Arc::default() }
    }

    /// A project never has more than it leaves free, so a few busy ones leave room for the rest.
    pub fn take(&self, directory: &Directory, slot: u16) -> Option<Permit> {
        let project = directory.local_ports.get(&slot).map_or("", |local_port| &local_port.project_id);
        let mut taken = lock(&self.taken);
        let free = self.per_port * PORTS_PER_NODE - taken.total;
        let of_project = taken.by_project.get(project).copied().unwrap_or(0);
        let of_port = taken.by_slot.get(&slot).copied().unwrap_or(0);
        if of_port >= self.per_port || of_project >= free.min(self.per_port * PORTS_PER_PROJECT) {
            return None;
        }
        taken.by_slot.insert(slot, of_port + 1);
        taken.by_project.insert(project.into(), of_project + 1);
        taken.total += 1;
        Some(Permit { slot, project: project.into(), taken: self.taken.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = lock(&self.taken);
        count_down(&mut taken.by_slot, self.slot);
        count_down(&mut taken.by_project, std::mem::take(&mut self.project));
        taken.total -= 1;
    }
}

fn lock(taken: &Mutex<Taken>) -> MutexGuard<'_, Taken> {
    taken.lock().unwrap_or_else(PoisonError::into_inner)
}

fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use deuteron_protocol::LocalPort;

    use super::*;

    #[test]
    fn a_port_and_a_project_have_a_share_and_many_projects_leave_room() {
        let (quota, mut directory) = (Quota::new(4), Directory::default());
        let port = crate::services::sample::port();
        for slot in 0..1100u16 {
            let project_id = (slot / 100).to_string().into();
            directory.local_ports.insert(slot, LocalPort { project_id, ..port.clone() }.into());
        }
        let all_for = |slots: std::ops::Range<u16>| {
            let (quota, directory) = (&quota, &directory);
            Vec::from_iter(slots.flat_map(|slot| std::iter::from_fn(move || quota.take(directory, slot))))
        };
        assert_eq!(all_for(0..1).len(), 4);
        assert_eq!(all_for(0..100).len(), 64);
        let crowd = all_for(0..1000);
        assert!(crowd.len() < 512);
        assert_eq!(all_for(1000..1001).len(), 4);
        drop(crowd);
        assert!(lock(&quota.taken).by_project.is_empty());
    }
}
