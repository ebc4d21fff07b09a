//! Listeners' counters, summed over all the workers that there have been.

use std::collections::BTreeMap;
use std::fs;

use deuteron_protocol::features::load_balancer::Counters;
use deuteron_topology::features::load_balancer::Listener;
use nix::unistd::Pid;
use uuid::Uuid;

use crate::appliances::Sandbox;

/// Keeps the sum of the ended workers for the next agent.
const FILE: &str = "haproxy.traffic";

type ByListener = BTreeMap<Uuid, Counters>;

#[derive(Default)]
pub struct Traffic {
    /// `None` until the file has been read.
    ended: Option<ByListener>,
    workers: BTreeMap<Pid, ByListener>,
}

impl Traffic {
    pub fn note(&mut self, worker: Pid, table: &str) {
        self.workers.entry(worker).or_default().extend(parse(table));
    }

    /// Keeps the last reading of each worker that is not among these.
    pub fn retire(&mut self, sandbox: &Sandbox, running: &[Pid]) {
        let gone = Vec::from_iter(self.workers.extract_if(.., |worker, _| !running.contains(worker)));
        if gone.is_empty() {
            return;
        }
        let ended = self.ended(sandbox);
        for (listener, counters) in gone.into_iter().flat_map(|(_, counters)| counters) {
            let sum = ended.entry(listener).or_default();
            *sum = *sum + Counters { active_connections: 0, ..counters };
        }
        // Without the file, the next agent only starts from less.
        _ = serde_json::to_string(ended).map(|text| sandbox.write(FILE, &text));
    }

    /// Forgets the past of other listeners.
    pub fn totals(&mut self, sandbox: &Sandbox, listeners: &[Listener]) -> ByListener {
        let ids = || listeners.iter().map(|listener| listener.id.uuid());
        self.ended(sandbox).retain(|listener, _| ids().any(|id| id == *listener));
        let parts = || self.ended.iter().chain(self.workers.values());
        ids().map(|id| (id, parts().filter_map(|part| part.get(&id).copied()).sum())).collect()
    }

    fn ended(&mut self, sandbox: &Sandbox) -> &mut ByListener {
        let read = || serde_json::from_slice(&fs::read(sandbox.folder.join(FILE)).ok()?).ok();
        self.ended.get_or_insert_with(|| read().unwrap_or_default())
    }
}

/// From `show stat`, whose first line names the columns.
fn parse(table: &str) -> ByListener {
    let mut lines = table.lines();
    let columns = Vec::from_iter(lines.next().unwrap_or_default().split(','));
    let row = |line: &str| {
        let number = |name| line.split(',').zip(&columns).find(|(_, it)| **it == name)?.0.parse().ok();
        let counters = Counters {
            bytes_in: number("bin")?,
            bytes_out: number("bout")?,
            active_connections: number("scur")?,
            total_connections: number("stot")?,
            request_errors: number("ereq")?,
        };
        Some((line.split(',').next()?.parse().ok()?, counters))
    };
    lines.filter_map(row).collect()
}
