//! Reads the newest log position on a session of its own, so that a blocked write cannot delay reads.

use std::time::Duration;

use deuteron_topology::LogPosition;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::error::Fallible;
use crate::sql::database::Database;
use crate::sql::url::DatabaseUrl;

/// How often it queries when nobody asks, so that the database does not end its session.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// How many readers can wait for one query.
const QUEUE_LENGTH: usize = 4096;

type Reply = oneshot::Sender<LogPosition>;

#[derive(Clone)]
pub(crate) struct HeadReader(mpsc::Sender<Reply>);

impl HeadReader {
    /// `None` for SQLite, where no other server can have written.
    pub async fn start(url: &DatabaseUrl) -> Fallible<Option<Self>> {
        if matches!(url, DatabaseUrl::Sqlite(_)) {
            return Ok(None);
        }
        let mut database = Database::new_session(url);
        database.reconnect().await?;
        let (replies, queue) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(run(database, queue));
        Ok(Some(Self(replies)))
    }

    /// The head as it was at some moment after this call began.
    pub async fn head(&self) -> Option<LogPosition> {
        let (answer, answered) = oneshot::channel();
        self.0.try_send(answer).ok()?;
        answered.await.ok()
    }
}

/// One query answers everyone who was waiting when it began.
async fn run(mut database: Database, mut queue: mpsc::Receiver<Reply>) {
    let mut replies = Vec::new();
    loop {
        if timeout(KEEPALIVE_INTERVAL, queue.recv_many(&mut replies, QUEUE_LENGTH)).await == Ok(0) {
            break;
        }
        match database.head().await {
            Ok(head) => replies.drain(..).for_each(|reply| _ = reply.send(head)),
            // The readers then fall back to the writer, which logs the error if it fails too.
            Err(_) => replies.clear(),
        }
    }
    drop(database.close().await);
}
