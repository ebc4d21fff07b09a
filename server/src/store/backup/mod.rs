//! What an operator does to a whole database, with or without servers running on it.

mod archive;
mod audit;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use deuteron_topology::{Mark, Revision};

use super::connection::Statement;
use super::database::{Database, LOAD_WAIT, Row};
use super::{DatabaseUrl, Fallible, history, schema};
use crate::DatabaseError;
use archive::Contents;
pub use audit::Summary;

/// How far a restore raises the revision: beyond the log of changes, and any writes that were lost.
const LEAP: i64 = 1_000_000;

/// Is told of each step as it begins.
pub type Progress = fn(&str);

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Database(#[from] DatabaseError),
    #[error("{file}: {reason}")]
    File { file: String, reason: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
}

/// Copies the records as they are, even those that the summary finds fault with.
pub async fn save(url: &DatabaseUrl, file: &Path, progress: Progress) -> Result<Summary, BackupError> {
    let contents = read(url, progress).await.map_err(in_database(url))?;
    progress(&format!("Writing {} records to {}", contents.rows.len(), file.display()));
    archive::write(file, &contents).map_err(in_file(file))?;
    Ok(audit::examine(&contents, progress).0)
}

pub async fn check(url: &DatabaseUrl, progress: Progress) -> Result<Summary, BackupError> {
    Ok(audit::examine(&read(url, progress).await.map_err(in_database(url))?, progress).0)
}

pub fn check_file(file: &Path, progress: Progress) -> Result<Summary, BackupError> {
    Ok(audit::examine(&archive::read(file).map_err(in_file(file))?, progress).0)
}

/// In one commit. The summary has the database's new revision.
pub async fn restore(
    url: &DatabaseUrl,
    file: &Path,
    existing: Existing,
    progress: Progress,
) -> Result<Summary, BackupError> {
    let contents = archive::read(file).map_err(in_file(file))?;
    let (summary, kinds) = audit::examine(&contents, progress);
    if let Some(fault) = summary.unloadable.first() {
        return Err(in_file(file)(
            format!("no server could load it, so nothing was changed: {fault}").into(),
        ));
    }
    progress(&format!("Storing {} records in {url}", contents.rows.len()));
    let rows = contents.rows.into_iter().zip(kinds);
    let rows: Vec<_> =
        rows.map(|((_, id, body), kind)| Row { kind: kind.name, id, body: Some(body) }).collect();
    let revision = replace(url, &rows, contents.revision, existing).await.map_err(in_database(url))?;
    Ok(Summary { revision, ..summary })
}

/// Lets the database program the nodes that have followed any other.
pub async fn accept(url: &DatabaseUrl) -> Result<(), BackupError> {
    let accepted = async {
        let mut database = Database::beside(url);
        let head = database.lock().await?;
        let statements = acceptance(head, head.revision).1;
        commit(database, statements).await
    };
    accepted.await.map_err(in_database(url))
}

/// Takes no lock, and reads only columns that every version of the tables has.
async fn read(url: &DatabaseUrl, progress: Progress) -> Fallible<Contents> {
    progress(&format!("Reading {url}"));
    let mut database = Database::beside(url);
    database.reconnect().await?;
    let select = Statement::new(database.snapshot_start()).sql("SELECT format, revision FROM head");
    let heads = database.fetch::<(i64, i64)>(select).await;
    let heads = heads.map_err(|error| format!("{error}; check that a server has run on this database"))?;
    let &(format, revision) = heads.first().ok_or("its table head has no row")?;
    schema::check_format(format)?;
    let mut rows = database.all_records().await?;
    database.release().await;
    database.close().await?;
    rows.sort_unstable();
    Ok(Contents { format, revision: Revision(revision), rows })
}

async fn replace(url: &DatabaseUrl, rows: &[Row], saved: Revision, existing: Existing) -> Fallible<Revision> {
    if let DatabaseUrl::Sqlite(file) = url {
        create_private(file)?;
    }
    Database::prepare(url).await?;
    let mut database = Database::beside(url);
    let head = database.lock().await?;
    let counts: Vec<(i64,)> = database.fetch(Statement::new("SELECT COUNT(*) FROM records")).await?;
    if let ([(count @ 1..,)], Existing::Refuse) = (&counts[..], existing) {
        database.release().await;
        return Err(
            format!("it holds {count} records; pass --replace to put the backup's in their place").into()
        );
    }
    let (revision, mut statements) = acceptance(head, head.revision.max(saved));
    statements.push(Statement::new("DELETE FROM records"));
    statements.extend(database.upserts(revision.0, rows));
    commit(database, statements).await.map(|()| revision)
}

/// With no log of changes to follow, running servers load everything again.
fn acceptance<'a>(head: Mark, above: Revision) -> (Revision, Vec<Statement<'a>>) {
    let revision = above.0.saturating_add(LEAP);
    let (era, mut statements) = history::next_era(head);
    let update = Statement::new("UPDATE head SET accepted = ?, revision = ?").number(era.0).number(revision);
    statements.extend([update, Statement::new("DELETE FROM changes")]);
    (Revision(revision), statements)
}

async fn commit(mut database: Database, statements: Vec<Statement<'_>>) -> Fallible<()> {
    for statement in statements {
        if let Err(error) = database.fetch_within::<()>(LOAD_WAIT, statement).await {
            database.release().await;
            return Err(format!("{error}; nothing was changed").into());
        }
    }
    let committed = database.fetch_within::<()>(LOAD_WAIT, Statement::new("COMMIT")).await;
    committed.map_err(|error| format!("{error}; it may or may not have taken effect, so run it again"))?;
    drop(database.close().await);
    Ok(())
}

fn create_private(file: &Path) -> std::io::Result<()> {
    file.parent().map(fs::create_dir_all).transpose()?;
    match File::options().write(true).create_new(true).mode(0o600).open(file) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn in_database(url: &DatabaseUrl) -> impl Fn(Cause) -> BackupError {
    move |cause| DatabaseError { database: url.to_string(), reason: cause.to_string() }.into()
}

fn in_file(file: &Path) -> impl Fn(Cause) -> BackupError {
    move |cause| BackupError::File { file: file.display().to_string(), reason: cause.to_string() }
}
