//! The queues on uplinks that keep ports' minimum bandwidths.

use std::collections::{BTreeMap, HashMap, HashSet};

use deuteron_ovsdb::{Encode, Json, NewRow, Operation, Row, Uuid};
use deuteron_protocol::features::qos::Guarantee;

use super::Repair;
use crate::switch::{Map, Port, Qos, Queue, Switch, map};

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

pub fn repair(
    repair: &mut Repair,
    switch: &Switch,
    bridges: &BTreeMap<String, String>,
    capacities: &BTreeMap<String, u32>,
    guarantees: &[Guarantee],
) {
    let before = repair.operations.len();
    let (mut kept, mut wanted) = (HashSet::new(), HashMap::new());
    for (physnet, &capacity) in capacities {
        let Some(shares) = shares(physnet, capacity, guarantees) else { continue };
        let qos = repair.keep_qos(switch, physnet, capacity, shares, &mut kept);
        let bridge = bridges.get(physnet).and_then(|name| switch.bridge(name));
        let ports = bridge.into_iter().flat_map(|(_, bridge)| switch.ports_of(bridge));
        wanted.extend(ports.filter(|(_, port)| is_uplink(switch, port)).map(|(row, _)| (row, qos)));
    }
    let is_ours = |ids: &Map| ids.contains_key(Port::OWNER_KEY);
    for (&row, port) in &switch.ports {
        let qos = wanted.get(&row).copied();
        let is_free =
            port.qos.is_none_or(|qos| switch.qos.get(&qos).is_some_and(|it| is_ours(&it.external_ids)));
        if is_free && port.qos.map(Reference::Old) != qos {
            let unchanged = Row::from(row).with("qos", port.qos);
            repair.operations.push(Operation::update::<Port>(unchanged, Row::new().with("qos", qos)));
        }
    }
    // The database keeps rows of these tables even when nothing refers to them.
    let is_stale = |row, ids| is_ours(ids) && !kept.contains(row);
    for (row, qos) in &switch.qos {
        if is_stale(row, &qos.external_ids) {
            repair.operations.push(Operation::delete::<Qos>(*row));
        }
    }
    let foreign = switch.qos.values().filter(|qos| !is_ours(&qos.external_ids));
    let borrowed: HashSet<_> = foreign.flat_map(|qos| qos.queues.values()).collect();
    for (row, queue) in &switch.queues {
        if is_stale(row, &queue.external_ids) && !borrowed.contains(row) {
            repair.operations.push(Operation::delete::<Queue>(*row));
        }
    }
    if repair.operations.len() > before {
        repair.steps.push("set the uplinks' queues".to_owned());
    }
}

/// Kilobits by queue. Spare capacity is lent in proportion to these, so other traffic gets what is not promised.
fn shares(physnet: &str, capacity: u32, guarantees: &[Guarantee]) -> Option<BTreeMap<i64, u32>> {
    let own = guarantees.iter().filter(|guarantee| guarantee.physnet == physnet);
    let mut shares: BTreeMap<_, _> = own.map(|it| (i64::from(it.queue), it.kbps)).collect();
    let rest = shares.values().fold(capacity, |rest, &kbps| rest.saturating_sub(kbps));
    (!shares.is_empty()).then(|| {
        shares.insert(DEFAULT_QUEUE, rest);
        shares
    })
}

fn is_uplink(switch: &Switch, port: &Port) -> bool {
    !port.is_ours() && switch.interfaces_of(port).all(|it| !["internal", "patch"].contains(&&*it.r#type))
}

fn rate(key: &str, kbps: u32) -> Map {
    map([(key, &(u64::from(kbps) * 1000).to_string())])
}

impl Repair {
    /// Changes rows in place, since a new QoS row would empty every queue. Notes the old rows still in use.
    fn keep_qos(
        &mut self,
        switch: &Switch,
        physnet: &str,
        capacity: u32,
        shares: BTreeMap<i64, u32>,
        kept: &mut HashSet<Uuid>,
    ) -> Reference {
        let owner = map([(Port::OWNER_KEY, physnet)]);
        let is_own = |ids: &Map| ids.get(Port::OWNER_KEY).is_some_and(|it| it == physnet);
        let present =
            switch.qos.iter().filter(|(_, qos)| is_own(&qos.external_ids)).min_by_key(|(row, _)| *row);
        let mut queues = BTreeMap::new();
        for (number, kbps) in shares {
            let config = rate("min-rate", kbps);
            let row = Row::new().with("other_config", &config);
            let queue = present.and_then(|(_, qos)| switch.queues.get_key_value(qos.queues.get(&number)?));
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
