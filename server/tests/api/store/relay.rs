//! Stands between the server and its database, to break the connection at a commit.

use std::io;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::engine::{Database, SOCKET};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    LoseCommit,
    /// Falls silent with the head locked, until the database ends the session.
    Freeze,
    LoseAnswer,
    LoseAnswerAndStayAway,
    Away,
    /// MariaDB or MySQL is made read-only just before the commit reaches it.
    StepDown,
}

type Plan = Arc<Mutex<Option<Fault>>>;

pub struct Relay {
    /// The same database, reached through the relay.
    pub database: Database,
    plan: Plan,
    _folder: TempDir,
}

impl Relay {
    pub fn to(database: &Database) -> Self {
        let (folder, plan) = (TempDir::new_in("/tmp").unwrap(), Plan::default());
        let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
        let (target, shared) = (database.clone(), plan.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *shared.lock().unwrap() != Some(Fault::Away) {
                    tokio::spawn(carry(client, target.clone(), shared.clone()));
                }
            }
        });
        Self {
            database: Database { folder: folder.path().into(), ..database.clone() },
            plan,
            _folder: folder,
        }
    }

    /// Returns the fault that was still to come.
    pub fn plan(&self, fault: Option<Fault>) -> Option<Fault> {
        std::mem::replace(&mut self.plan.lock().unwrap(), fault)
    }
}

async fn carry(mut client: UnixStream, target: Database, plan: Plan) -> io::Result<()> {
    let mut database = UnixStream::connect(target.folder.join(SOCKET)).await?;
    let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    let mut is_queueing = false;
    loop {
        let length = tokio::select! {
            length = client.read_buf(&mut request) => length?,
            length = database.read_buf(&mut answer) => length?,
        };
        if length == 0 {
            return Ok(());
        }
        let sql = String::from_utf8_lossy(&request);
        let is_commit =
            ["COMMIT", "COMMIT\0"].iter().any(|end| sql.ends_with(end)) || sql.contains("COMMIT;");
        // On Galera a writer first commits its place in the queue, which is not the commit that is meant.
        let is_write = is_commit && !std::mem::take(&mut is_queueing);
        is_queueing |= sql.contains("REPLACE INTO turns");
        let fault = if is_write { plan.lock().unwrap().take() } else { None };
        if fault == Some(Fault::LoseCommit) {
            return Ok(());
        }
        if fault == Some(Fault::Freeze) {
            return database.read_to_end(&mut answer).await.map(drop);
        }
        if fault == Some(Fault::StepDown) {
            target.run("SET GLOBAL read_only = 1").await;
        }
        database.write_all(&request).await?;
        if let Some(fault @ (Fault::LoseAnswer | Fault::LoseAnswerAndStayAway)) = fault {
            // The commit may come last of several statements, each with an answer.
            database.shutdown().await?;
            database.read_to_end(&mut answer).await?;
            *plan.lock().unwrap() = (fault == Fault::LoseAnswerAndStayAway).then_some(Fault::Away);
            return Ok(());
        }
        client.write_all(&answer).await?;
        request.clear();
        answer.clear();
    }
}
