//! The queues on uplinks that keep ports' minimum bandwidths.

use std::collections::{BTreeMap, HashMap, HashSet};

use deuteron_ovsdb::{Encode, Json, NewRow, Operation, Row, Uuid};
use deuteron_protocol::features::qos::MinimumBandwidthQueue;

use super::tables::{Port, Qos, Queue, QueueTables};
use crate::switch::{Map, OWNER_KEY, map};
use crate::transaction::Transaction;

const TYPE: &str = "linux-htb";
const DEFAULT_QUEUE: i64 = 0;

#[derive(Clone, Copy, PartialEq)]
enum Reference {
    Old(Uuid),
    New(NewRow),
}

impl Encode for Reference {
    fn encode(&self) -> Json {
        match self {
            Self::Old(row) => row.encode(),
            Self::New(row) => row.encode(),
        }
    }
}

pub fn reconcile(
    transaction: &mut Transaction,
    tables: &QueueTables,
    bridges: &BTreeMap<String, String>,
    capacities: &BTreeMap<String, u32>,
    queues: &[MinimumBandwidthQueue],
) {
    let before = transaction.operations.len();
    let (mut kept, mut wanted) = (HashSet::new(), HashMap::new());
    for (physnet, &capacity) in capacities {
        let Some(min_rates) = min_rates(physnet, capacity, queues) else { continue };
        let qos = transaction.reconcile_qos(tables, physnet, capacity, min_rates, &mut kept);
        let uplinks = bridges.get(physnet).into_iter().flat_map(|bridge| tables.uplinks(bridge));
        wanted.extend(uplinks.map(|row| (row, qos)));
    }
    let is_ours = |ids: &Map| ids.contains_key(OWNER_KEY);
    for (&row, port) in &tables.ports {
        let qos = wanted.get(&row).copied();
        let is_free =
            port.qos.is_none_or(|qos| tables.qos.get(&qos).is_some_and(|it| is_ours(&it.external_ids)));
        if is_free && port.qos.map(Reference::Old) != qos {
            let unchanged = Row::from(row).with("qos", port.qos);
            transaction.operations.push(Operation::update::<Port>(unchanged, Row::new().with("qos", qos)));
        }
    }
    // The database keeps rows of these tables even when nothing refers to them.
    let is_stale = |row, ids| is_ours(ids) && !kept.contains(row);
    for (row, qos) in &tables.qos {
        if is_stale(row, &qos.external_ids) {
            transaction.operations.push(Operation::delete::<Qos>(*row));
        }
    }
    let foreign = tables.qos.values().filter(|qos| !is_ours(&qos.external_ids));
    let borrowed: HashSet<_> = foreign.flat_map(|qos| qos.queues.values()).collect();
    for (row, queue) in &tables.queues {
        if is_stale(row, &queue.external_ids) && !borrowed.contains(row) {
            transaction.operations.push(Operation::delete::<Queue>(*row));
        }
    }
    if transaction.operations.len() > before {
        transaction.steps.push("set the uplinks' queues".to_owned());
    }
}

/// Kilobits by queue. Spare capacity is lent in proportion to these, so other traffic gets what is not promised.
fn min_rates(physnet: &str, capacity: u32, queues: &[MinimumBandwidthQueue]) -> Option<BTreeMap<i64, u32>> {
    let own = queues.iter().filter(|queue| queue.physnet == physnet);
    let mut min_rates: BTreeMap<_, _> = own.map(|it| (i64::from(it.queue), it.kbps)).collect();
    let rest = min_rates.values().fold(capacity, |rest, &kbps| rest.saturating_sub(kbps));
    (!min_rates.is_empty()).then(|| {
        min_rates.insert(DEFAULT_QUEUE, rest);
        min_rates
    })
}

fn rate(key: &str, kbps: u32) -> Map {
    map([(key, &(u64::from(kbps) * 1000).to_string())])
}

impl Transaction {
    /// Changes rows in place, since a new QoS row would empty every queue. Notes the old rows still in use.
    fn reconcile_qos(
        &mut self,
        tables: &QueueTables,
        physnet: &str,
        capacity: u32,
        min_rates: BTreeMap<i64, u32>,
        kept: &mut HashSet<Uuid>,
    ) -> Reference {
        let owner = map([(OWNER_KEY, physnet)]);
        let is_own = |ids: &Map| ids.get(OWNER_KEY).is_some_and(|it| it == physnet);
        let present =
            tables.qos.iter().filter(|(_, qos)| is_own(&qos.external_ids)).min_by_key(|(row, _)| *row);
        let mut queues = BTreeMap::new();
        for (number, kbps) in min_rates {
            let config = rate("min-rate", kbps);
            let row = Row::new().with("other_config", &config);
            let queue = present.and_then(|(_, qos)| tables.queues.get_key_value(qos.queues.get(&number)?));
            let reference = match queue.filter(|&(&id, queue)| is_own(&queue.external_ids) && kept.insert(id))
            {
                Some((&id, queue)) => {
                    self.operations
                        .extend((queue.other_config != config).then(|| Operation::update::<Queue>(id, row)));
                    Reference::Old(id)
                }
                None => Reference::New(self.insert::<Queue>(row.with("external_ids", &owner))),
            };
            queues.insert(number, reference);
        }
        let config = rate("max-rate", capacity);
        let row = Row::new().with("type", TYPE).with("other_config", &config).with("queues", &queues);
        let Some((&id, qos)) = present else {
            return Reference::New(self.insert::<Qos>(row.with("external_ids", owner)));
        };
        let has_queues = qos.queues.iter().map(|(&number, &id)| (number, Reference::Old(id))).eq(queues);
        if !has_queues || qos.r#type != TYPE || qos.other_config != config {
            self.operations.push(Operation::update::<Qos>(id, row));
        }
        kept.insert(id);
        Reference::Old(id)
    }
}
