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
        let (target, shared) = (database.folder.join(SOCKET), plan.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                if *shared.lock().unwrap() != Some(Fault::Away) {
                    tokio::spawn(carry(client, UnixStream::connect(&target).await.unwrap(), shared.clone()));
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

async fn carry(mut client: UnixStream, mut database: UnixStream, plan: Plan) -> io::Result<()> {
    let (mut request, mut answer) = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
    loop {
        let length = tokio::select! {
            length = client.read_buf(&mut request) => length?,
            length = database.read_buf(&mut answer) => length?,
        };
        if length == 0 {
            return Ok(());
        }
        let is_commit = request.ends_with(b"COMMIT") || request.ends_with(b"COMMIT\0");
        let fault = if is_commit { plan.lock().unwrap().take() } else { None };
        if fault == Some(Fault::LoseCommit) {
            return Ok(());
        }
        if fault == Some(Fault::Freeze) {
            return database.read_to_end(&mut answer).await.map(drop);
        }
        database.write_all(&request).await?;
        if let Some(fault) = fault {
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
