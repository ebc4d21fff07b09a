//! A copy of a database that follows the server, across reconnections.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::schema::TableUpdates;
use crate::{Client, Database, Endpoint, Error, Limits, Operation, Outcome};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// It connects and reads updates only while [`Self::changed`] or [`Self::transact`] is awaited.
pub struct Replica<D> {
    endpoint: Endpoint,
    limits: Limits,
    session: Option<Session<D>>,
    next_attempt: Instant,
    /// Kept so that an outage is logged once, not at every attempt.
    last_error: Option<String>,
}

struct Session<D> {
    client: Client,
    updates: mpsc::Receiver<TableUpdates>,
    tables: D,
}

impl<D: Database> Replica<D> {
    pub fn new(endpoint: Endpoint, limits: Limits) -> Self {
        Self { endpoint, limits, session: None, next_attempt: Instant::now(), last_error: None }
    }

    /// The database as it was after some whole transaction, or `None` while there is no connection.
    pub fn tables(&self) -> Option<&D> {
        self.session.as_ref().map(|session| &session.tables)
    }

    /// Waits until the tables are loaded, changed or lost. Cancelling it loses nothing.
    pub async fn changed(&mut self) {
        let Some(session) = &mut self.session else { return self.reconnect().await };
        if let Err(error) = session.follow().await {
            self.disconnect(&error);
        }
    }

    /// As [`Client::transact`]. When it succeeds, the tables show its effect.
    pub async fn transact(&mut self, operations: &[Operation]) -> Result<Vec<Outcome>, Error> {
        let session =
            self.session.as_mut().ok_or_else(|| Error::Disconnected("not connected yet".to_owned()))?;
        let result = session.transact(operations).await;
        match &result {
            Ok(_) | Err(Error::Transaction { .. } | Error::Refused(_)) => {}
            Err(error) => self.disconnect(error),
        }
        result
    }

    async fn reconnect(&mut self) {
        while self.session.is_none() {
            sleep_until(self.next_attempt).await;
            self.next_attempt = Instant::now() + RETRY_INTERVAL;
            match Session::open(&self.endpoint, self.limits).await {
                Ok(session) => self.session = Some(session),
                Err(error) => self.disconnect(&error),
            }
        }
        self.last_error = None;
        tracing::info!("connected to OVSDB at {}", self.endpoint);
    }

    fn disconnect(&mut self, error: &Error) {
        self.session = None;
        let problem = error.to_string();
        if self.last_error.as_ref() != Some(&problem) {
            tracing::warn!("OVSDB at {}: {problem}; trying again until it answers", self.endpoint);
            self.last_error = Some(problem);
        }
    }
}

impl<D: Database> Session<D> {
    async fn open(endpoint: &Endpoint, limits: Limits) -> Result<Self, Error> {
        let (client, updates) = Client::connect_with_updates(endpoint, limits).await?;
        let mut tables = D::default();
        apply(&mut tables, client.monitor::<D>().await?)?;
        Ok(Self { client, updates, tables })
    }

    async fn follow(&mut self) -> Result<(), Error> {
        let Some(updates) = self.updates.recv().await else { return Err(self.client.closed().await) };
        apply(&mut self.tables, updates)?;
        self.catch_up()
    }

    /// Takes only what is queued now, so that a busy server cannot keep it here.
    fn catch_up(&mut self) -> Result<(), Error> {
        let queued = self.updates.len();
        let mut updates = std::iter::from_fn(|| self.updates.try_recv().ok()).take(queued);
        updates.try_for_each(|updates| apply(&mut self.tables, updates))
    }

    async fn transact(&mut self, operations: &[Operation]) -> Result<Vec<Outcome>, Error> {
        let result = {
            let mut request = std::pin::pin!(self.client.transact(D::NAME, operations));
            loop {
                // The reply may be stuck behind a full queue of updates.
                tokio::select! {
                    result = &mut request => break result,
                    Some(updates) = self.updates.recv() => apply(&mut self.tables, updates)?,
                }
            }
        };
        // The server sends a transaction's update before its reply.
        self.catch_up()?;
        result
    }
}

fn apply<D: Database>(tables: &mut D, updates: TableUpdates) -> Result<(), Error> {
    for (table, rows) in updates {
        for (id, update) in rows {
            tables.apply(&table, id, update)?;
        }
    }
    Ok(())
}
