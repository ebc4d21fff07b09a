//! Reads the head for readers, on a session that no write can hold up.

use std::time::Duration;

use deuteron_topology::LogPosition;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::database::Database;
use super::{DatabaseUrl, Fallible, QUEUE_LENGTH};

/// How often it looks when nobody asks, so that the database does not end its session.
const IDLE: Duration = Duration::from_secs(1);

type Asker = oneshot::Sender<LogPosition>;

#[derive(Clone)]
pub(super) struct Lookout(mpsc::Sender<Asker>);

impl Lookout {
    /// `None` for SQLite, where no other server can have written.
    pub async fn start(url: &DatabaseUrl) -> Fallible<Option<Self>> {
        if matches!(url, DatabaseUrl::Sqlite(_)) {
            return Ok(None);
        }
        let mut database = Database::beside(url);
        database.reconnect().await?;
        let (askers, queue) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(run(database, queue));
        Ok(Some(Self(askers)))
    }

    /// The head as it was at some moment after this call began.
    pub async fn head(&self) -> Option<LogPosition> {
        let (answer, answered) = oneshot::channel();
        self.0.try_send(answer).ok()?;
        answered.await.ok()
    }
}

/// One look serves all who were waiting when it began.
async fn run(mut database: Database, mut queue: mpsc::Receiver<Asker>) {
    let mut askers = Vec::new();
    loop {
        if timeout(IDLE, queue.recv_many(&mut askers, QUEUE_LENGTH)).await == Ok(0) {
            break;
        }
        match database.head().await {
            Ok(head) => askers.drain(..).for_each(|asker| _ = asker.send(head)),
            // This sends the readers to the writer, which logs what is wrong if it fails too.
            Err(_) => askers.clear(),
        }
    }
    drop(database.close().await);
}
