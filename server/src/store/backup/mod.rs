//! What an operator does to a whole database, with or without servers running on it.

mod archive;
mod audit;
mod leftovers;
mod mend;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use deuteron_topology::{LogPosition, Mac, Revision};

use super::connection::Statement;
use super::database::{Database, LOAD_WAIT, Row, StoredRow, deletes};
use super::{Cause, DatabaseUrl, Fallible, history, schema};
use crate::DatabaseError;
use crate::trust::journal::{self, Facts};
use archive::Contents;
pub use audit::Summary;

/// How far a restore raises the revision: beyond the log of changes, and any writes that were lost.
const LEAP: i64 = 1_000_000;
/// How often mending starts over because a server has written meanwhile.
const MAX_MENDINGS: usize = 5;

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

pub async fn check(url: &DatabaseUrl, base_mac: Mac, progress: Progress) -> Result<Summary, BackupError> {
    examine(url, base_mac, progress).await.map(|(summary, _)| summary).map_err(in_database(url))
}

/// Does in one commit what [`check`] offers. Returns those steps, and a check of the outcome.
pub async fn mend(
    url: &DatabaseUrl,
    base_mac: Mac,
    progress: Progress,
) -> Result<(Vec<String>, Summary), BackupError> {
    let mended = async {
        for _ in 0..MAX_MENDINGS {
            let (summary, rows) = examine(url, base_mac, progress).await?;
            if summary.mends.is_empty() {
                return Ok((Vec::new(), summary));
            }
            progress(&format!("Mending {} records", rows.len()));
            if store_mended(url, &rows, summary.revision).await? {
                return Ok((summary.mends, examine(url, base_mac, progress).await?.0));
            }
        }
        Err("servers kept writing to it, so nothing was changed; stop them, and try again".into())
    };
    mended.await.map_err(in_database(url))
}

/// Also gives the rows that mending would write.
async fn examine(url: &DatabaseUrl, base_mac: Mac, progress: Progress) -> Fallible<(Summary, Vec<Row>)> {
    let contents = read(url, progress).await?;
    let (mut summary, mut rows) = (audit::examine(&contents, progress).0, Vec::new());
    if summary.faults().next().is_some() {
        (summary.mends, rows) = mend::plan(&contents.rows, base_mac)?;
    }
    summary.leftovers = leftovers::find(url).await?;
    summary.mends.extend(summary.leftovers.first().map(|_| leftovers::REMEDY.into()));
    Ok((summary, rows))
}

/// Says whether the database was still at the revision that the rows were made for.
async fn store_mended(url: &DatabaseUrl, rows: &[Row], examined: Revision) -> Fallible<bool> {
    let (mut database, head) = lock(url).await?;
    if head.revision != examined {
        database.release().await;
        return database.close().await.map(|()| false);
    }
    database.prolong_turn(head, rows.len()).await?;
    // With no log of changes to follow, running servers load everything again.
    let revision = head.revision.0 + 1;
    let mut statements = database.upserts(revision, rows);
    statements.extend(deletes(rows));
    statements.extend(leftovers::removal(head));
    statements.push(Statement::new("UPDATE head SET revision = ?").number(revision));
    commit(database, statements).await.map(|()| true)
}

async fn lock(url: &DatabaseUrl) -> Fallible<(Database, LogPosition)> {
    // On Galera the lock needs a table that older versions did not make.
    if matches!(url, DatabaseUrl::MariaDb(_)) {
        Database::prepare(url).await?;
    }
    let mut database = Database::beside(url);
    match database.lock().await {
        Ok(head) => Ok((database, head)),
        Err(error) => {
            database.release().await;
            Err(error)
        }
    }
}

pub fn check_file(file: &Path, progress: Progress) -> Result<Summary, BackupError> {
    Ok(audit::examine(&archive::read(file).map_err(in_file(file))?, progress).0)
}

/// In one commit. The summary has the database's new revision. `journal` is [a server's](crate::TrustConfig::journal).
pub async fn restore(
    url: &DatabaseUrl,
    file: &Path,
    existing: Existing,
    journal: Option<&Path>,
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
    let replaced = replace(url, &rows, contents.revision, existing, journal).await;
    let (revision, trust) = replaced.map_err(in_database(url))?;
    Ok(Summary { revision, trust, ..summary })
}

/// Lets the database program the nodes that have followed any other. Returns what [`Summary::trust`] would.
pub async fn accept(url: &DatabaseUrl, journal: Option<&Path>) -> Result<Vec<String>, BackupError> {
    let accepted = async {
        let (mut database, head) = lock(url).await?;
        let (kept, notes) = keep_trust(&trust_in(&mut database).await?, None, journal)?;
        database.prolong_turn(head, kept.len()).await?;
        let (revision, mut statements) = acceptance(head, head.revision);
        statements.extend(database.upserts(revision.0, &kept));
        statements.push(withdraw_tokens());
        commit(database, statements).await.map(|()| notes)
    };
    accepted.await.map_err(in_database(url))
}

async fn trust_in(database: &mut Database) -> Fallible<Facts> {
    let [one, other] = journal::KINDS;
    let select =
        Statement::new("SELECT kind, id, body FROM records WHERE kind IN (?, ?)").text(one).text(other);
    let rows: Vec<StoredRow> = database.fetch_within(LOAD_WAIT, select).await?;
    Ok(Facts::of_rows(rows.iter().map(|(kind, _, body)| (kind.as_str(), body.as_str()))))
}

/// The rows that keep `older` from undoing what has happened since, and the same in words.
fn keep_trust(
    older: &Facts,
    replaced: Option<&Facts>,
    journal: Option<&Path>,
) -> Fallible<(Vec<Row>, Vec<String>)> {
    let (records, notes) = older.updates(replaced, journal);
    let rows = records.iter().map(|record| {
        let this = record.reference();
        Ok(Row { kind: this.kind.name, id: this.uuid.to_string(), body: Some(record.to_json()?) })
    });
    Ok((rows.collect::<Fallible<_>>()?, notes))
}

fn withdraw_tokens<'a>() -> Statement<'a> {
    Statement::new("DELETE FROM records WHERE kind = ?").text(journal::WITHDRAWN_KIND)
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

async fn replace(
    url: &DatabaseUrl,
    rows: &[Row],
    saved: Revision,
    existing: Existing,
    journal: Option<&Path>,
) -> Fallible<(Revision, Vec<String>)> {
    if let DatabaseUrl::Sqlite(file) = url {
        create_private(file)?;
    }
    Database::prepare(url).await?;
    let (mut database, head) = lock(url).await?;
    let counts: Vec<(i64,)> = database.fetch(Statement::new("SELECT COUNT(*) FROM records")).await?;
    if let ([(count @ 1..,)], Existing::Refuse) = (&counts[..], existing) {
        database.release().await;
        return Err(
            format!("it holds {count} records; pass --replace to put the backup's in their place").into()
        );
    }
    let doomed = counts.first().map_or(0, |&(count,)| count as usize);
    database.prolong_turn(head, rows.len() + doomed).await?;
    let restored = Facts::of_rows(rows.iter().filter_map(|row| Some((row.kind, row.body.as_deref()?))));
    let (kept, notes) = keep_trust(&restored, Some(&trust_in(&mut database).await?), journal)?;
    let (revision, mut statements) = acceptance(head, head.revision.max(saved));
    statements.push(Statement::new("DELETE FROM records"));
    statements.extend(database.upserts(revision.0, rows));
    statements.extend(database.upserts(revision.0, &kept));
    statements.push(withdraw_tokens());
    commit(database, statements).await.map(|()| (revision, notes))
}

/// With no log of changes to follow, running servers load everything again.
fn acceptance<'a>(head: LogPosition, above: Revision) -> (Revision, Vec<Statement<'a>>) {
    let revision = above.0.saturating_add(LEAP);
    let (era, mut statements) = history::next_era(head);
    let update = Statement::new("UPDATE head SET accepted = ?, revision = ?").number(era.0).number(revision);
    statements.extend([update, Statement::new("DELETE FROM changes")]);
    (Revision(revision), statements)
}

async fn commit(mut database: Database, statements: Vec<Statement<'_>>) -> Fallible<()> {
    for statement in statements.into_iter().chain(database.turn.ending()) {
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

fn in_database(url: &DatabaseUrl) -> impl Fn(Cause) -> BackupError {
    move |cause| DatabaseError { database: url.to_string(), reason: cause.to_string() }.into()
}

fn in_file(file: &Path) -> impl Fn(Cause) -> BackupError {
    move |cause| BackupError::File { file: file.display().to_string(), reason: cause.to_string() }
}
