//! A transaction for OVSDB, and the connection that commits it.
//!
//! Repeating one is harmless: names are unique, so a second insert fails and changes nothing.

use std::time::Duration;

use deuteron_ovsdb::{Database, Endpoint, Limits, Mutation, NewRow, Operation, Replica, Row, Table, Uuid};
use tokio::time::Instant;

use crate::switch::{Bridge, Root, map};

/// Keeps a conflict with another program over the same rows from running at full speed.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Transaction {
    pub operations: Vec<Operation>,
    /// What the operations do, for the log.
    pub steps: Vec<String>,
}

impl Transaction {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    pub fn insert<T: Table>(&mut self, row: Row) -> NewRow {
        let id = NewRow(self.operations.len());
        self.operations.push(Operation::insert::<T>(id, row));
        id
    }

    pub fn mutate_root(&mut self, mutation: Mutation) {
        self.operations.push(Operation::mutate::<Root>(Row::new(), &[mutation]));
    }

    /// Selects the bridge by name, which also finds one that this transaction adds.
    pub fn mutate_bridge(&mut self, name: &str, mutation: Mutation) {
        self.operations.push(Operation::mutate::<Bridge>(Row::new().with("name", name), &[mutation]));
    }

    /// Sets one key of `other_config`, and leaves the others as they are.
    pub fn set_other_config<T: Table>(&mut self, row: Uuid, key: &str, value: &str) {
        let pair = map([(key, value)]);
        let mutations = [Mutation::delete("other_config", key), Mutation::insert("other_config", pair)];
        self.operations.push(Operation::mutate::<T>(row, &mutations));
    }
}

/// A replica of some tables, through which transactions are committed at a limited rate.
pub struct Writer<D> {
    pub replica: Replica<D>,
    pub next_write: Instant,
    /// Those of the last transaction if it failed, so that a failure is logged once.
    failed_steps: Option<String>,
}

impl<D: Database> Writer<D> {
    pub fn new(endpoint: &Endpoint) -> Self {
        let replica = Replica::new(endpoint.clone(), Limits::default());
        Self { replica, next_write: Instant::now(), failed_steps: None }
    }

    /// Drops a transaction that comes before `next_write`. The caller computes it again then.
    pub async fn commit_if_due(&mut self, transaction: Transaction) {
        if !transaction.is_empty() && Instant::now() >= self.next_write {
            self.commit(transaction).await;
        }
    }

    pub async fn commit(&mut self, Transaction { mut operations, steps }: Transaction) {
        let steps = steps.join("; ");
        operations.push(Operation::comment(&format!("deuteron agent: {steps}")));
        let error = self.replica.transact(&operations).await.err().map(|error| error.to_string());
        match &error {
            None if !steps.is_empty() => tracing::info!("changed the switch: {steps}"),
            Some(error) if self.failed_steps.as_ref() != Some(&steps) => {
                tracing::error!("cannot change the switch ({steps}): {error}; trying again each second");
            }
            _ => {}
        }
        self.next_write =
            Instant::now() + if error.is_none() { PAUSE_AFTER_WRITE } else { PAUSE_AFTER_FAILURE };
        self.failed_steps = error.map(|_| steps);
    }
}
