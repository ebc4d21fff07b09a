//! Backs up, restores, checks and repairs a whole database, whether or not servers are running on it.

mod archive;
mod audit;
mod partial_commit;
mod repair;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use deuteron_topology::{Kind, LogPosition, Mac, Revision, Stored};

use crate::error::{BoxError, DatabaseError, Fallible};
pub use crate::sql::database::StoredRow;
use crate::sql::database::{Database, LOAD_TIMEOUT, Row, deletes};
use crate::sql::schema;
use crate::sql::statement::Statement;
use crate::sql::url::DatabaseUrl;
use crate::timeline::next_timeline;
use archive::Contents;
pub use audit::Summary;

/// A restore raises the revision by this much, to pass both the log of changes and any writes that were lost.
const REVISION_JUMP: i64 = 1_000_000;
/// How often a repair starts again because a server has written in the meantime.
const MAX_REPAIR_ATTEMPTS: usize = 5;

/// Called with a description of each step as it begins.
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

/// The records that a restore must not take back in time, such as the revocation of a node.
pub trait Preserve {
    /// The kinds that [`updates`](Self::updates) reads.
    fn kinds(&self) -> &[Kind];

    /// The kinds whose records are all deleted when a database is restored or accepted.
    fn discarded_kinds(&self) -> &[Kind];

    /// Returns the records to store on top of `restored`, and notes for the operator. `replaced` has the rows
    /// of the database that is being overwritten.
    fn updates(&self, restored: &[StoredRow], replaced: Option<&[StoredRow]>) -> (Vec<Stored>, Vec<String>);
}

/// Copies the records as they are, even those that the summary finds fault with.
pub async fn save(
    url: &DatabaseUrl,
    kinds: &[Kind],
    file: &Path,
    progress: Progress,
) -> Result<Summary, BackupError> {
    let contents = read(url, progress).await.map_err(in_database(url))?;
    progress(&format!("Writing {} records to {}", contents.rows.len(), file.display()));
    archive::write(file, &contents).map_err(in_file(file))?;
    Ok(audit::examine(&contents, kinds, progress).0)
}

pub async fn check(
    url: &DatabaseUrl,
    kinds: &[Kind],
    base_mac: Mac,
    progress: Progress,
) -> Result<Summary, BackupError> {
    examine(url, kinds, base_mac, progress).await.map(|(summary, _)| summary).map_err(in_database(url))
}

/// Takes the steps that [`check`] offers, in one commit. Returns those steps, and a check of the result.
pub async fn repair(
    url: &DatabaseUrl,
    kinds: &[Kind],
    base_mac: Mac,
    progress: Progress,
) -> Result<(Vec<String>, Summary), BackupError> {
    let repaired = async {
        for _ in 0..MAX_REPAIR_ATTEMPTS {
            let (summary, rows) = examine(url, kinds, base_mac, progress).await?;
            if summary.repairs.is_empty() {
                return Ok((Vec::new(), summary));
            }
            progress(&format!("Repairing {} records", rows.len()));
            if store_repairs(url, &rows, summary.revision).await? {
                return Ok((summary.repairs, examine(url, kinds, base_mac, progress).await?.0));
            }
        }
        Err("servers kept writing to it, so nothing was changed; stop them, and try again".into())
    };
    repaired.await.map_err(in_database(url))
}

/// Returns the summary, and the rows that a repair would write.
async fn examine(
    url: &DatabaseUrl,
    kinds: &[Kind],
    base_mac: Mac,
    progress: Progress,
) -> Fallible<(Summary, Vec<Row>)> {
    let contents = read(url, progress).await?;
    let (mut summary, mut rows) = (audit::examine(&contents, kinds, progress).0, Vec::new());
    if summary.faults().next().is_some() {
        (summary.repairs, rows) = repair::plan(&contents.rows, kinds, base_mac)?;
    }
    summary.stray_rows = partial_commit::find(url).await?;
    summary.repairs.extend(summary.stray_rows.first().map(|_| partial_commit::REMEDY.into()));
    Ok((summary, rows))
}

/// Returns false, and changes nothing, if the database is no longer at the revision `examined`.
async fn store_repairs(url: &DatabaseUrl, rows: &[Row], examined: Revision) -> Fallible<bool> {
    let (mut database, head) = lock(url).await?;
    if head.revision != examined {
        database.release().await;
        return database.close().await.map(|()| false);
    }
    database.extend_lock(head, rows.len()).await?;
    // With no log of changes to follow, running servers load everything again.
    let revision = head.revision.0 + 1;
    let mut statements = database.upserts(revision, rows);
    statements.extend(deletes(rows));
    statements.extend(partial_commit::removal(head));
    statements.push(Statement::new("UPDATE head SET revision = ?").number(revision));
    commit(database, statements).await.map(|()| true)
}

async fn lock(url: &DatabaseUrl) -> Fallible<(Database, LogPosition)> {
    // On Galera the lock needs a table that older versions did not make.
    if matches!(url, DatabaseUrl::MariaDb(_)) {
        Database::prepare(url).await?;
    }
    let mut database = Database::new_session(url);
    match database.lock().await {
        Ok(head) => Ok((database, head)),
        Err(error) => {
            database.release().await;
            Err(error)
        }
    }
}

pub fn check_file(file: &Path, kinds: &[Kind], progress: Progress) -> Result<Summary, BackupError> {
    Ok(audit::examine(&archive::read(file).map_err(in_file(file))?, kinds, progress).0)
}

/// Replaces all records in one commit. The summary has the database's new revision.
pub async fn restore(
    url: &DatabaseUrl,
    kinds: &[Kind],
    file: &Path,
    existing: Existing,
    preserve: &impl Preserve,
    progress: Progress,
) -> Result<Summary, BackupError> {
    let contents = archive::read(file).map_err(in_file(file))?;
    let (summary, row_kinds) = audit::examine(&contents, kinds, progress);
    if let Some(fault) = summary.unloadable.first() {
        return Err(in_file(file)(
            format!("no server could load it, so nothing was changed: {fault}").into(),
        ));
    }
    progress(&format!("Storing {} records in {url}", contents.rows.len()));
    let rows = contents.rows.into_iter().zip(row_kinds);
    let rows: Vec<_> =
        rows.map(|((_, id, body), kind)| Row { kind: kind.name, id, body: Some(body) }).collect();
    let replaced = replace(url, &rows, contents.revision, existing, preserve).await;
    let (revision, preserved) = replaced.map_err(in_database(url))?;
    Ok(Summary { revision, preserved, ..summary })
}

/// Lets this database program nodes that have followed another one. Returns notes for the operator.
pub async fn accept(url: &DatabaseUrl, preserve: &impl Preserve) -> Result<Vec<String>, BackupError> {
    let accepted = async {
        let (mut database, head) = lock(url).await?;
        let (kept, notes) = preserve.updates(&preserved_rows(&mut database, preserve).await?, None);
        let kept = to_rows(&kept)?;
        database.extend_lock(head, kept.len()).await?;
        let (revision, mut statements) = start_accepted_timeline(head, head.revision);
        statements.extend(database.upserts(revision.0, &kept));
        statements.push(of_kinds("DELETE", preserve.discarded_kinds()));
        commit(database, statements).await.map(|()| notes)
    };
    accepted.await.map_err(in_database(url))
}

async fn preserved_rows(database: &mut Database, preserve: &impl Preserve) -> Fallible<Vec<StoredRow>> {
    let select = of_kinds("SELECT kind, id, body", preserve.kinds());
    database.fetch_within(LOAD_TIMEOUT, select).await
}

fn of_kinds<'a>(verb: &'static str, kinds: &[Kind]) -> Statement<'a> {
    let start = Statement::new(verb).sql(" FROM records WHERE FALSE");
    kinds.iter().fold(start, |statement, kind| statement.sql(" OR kind = ?").text(kind.name))
}

fn to_rows(records: &[Stored]) -> Fallible<Vec<Row>> {
    let rows = records.iter().map(|record| {
        let this = record.reference();
        Ok(Row { kind: this.kind.name, id: this.uuid.to_string(), body: Some(record.to_json()?) })
    });
    rows.collect()
}

/// Takes no lock, and reads only columns that every version of the tables has.
async fn read(url: &DatabaseUrl, progress: Progress) -> Fallible<Contents> {
    progress(&format!("Reading {url}"));
    let mut database = Database::new_session(url);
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
    preserve: &impl Preserve,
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
    let deleted = counts.first().map_or(0, |&(count,)| count as usize);
    database.extend_lock(head, rows.len() + deleted).await?;
    let restored = rows.iter().filter(|row| preserve.kinds().iter().any(|kind| kind.name == row.kind));
    let restored: Vec<_> =
        restored.filter_map(|row| Some((row.kind.into(), row.id.clone(), row.body.clone()?))).collect();
    let (kept, notes) = preserve.updates(&restored, Some(&preserved_rows(&mut database, preserve).await?));
    let kept = to_rows(&kept)?;
    let (revision, mut statements) = start_accepted_timeline(head, head.revision.max(saved));
    statements.push(Statement::new("DELETE FROM records"));
    statements.extend(database.upserts(revision.0, rows));
    statements.extend(database.upserts(revision.0, &kept));
    statements.push(of_kinds("DELETE", preserve.discarded_kinds()));
    commit(database, statements).await.map(|()| (revision, notes))
}

/// With no log of changes to follow, running servers load everything again.
fn start_accepted_timeline<'a>(head: LogPosition, above: Revision) -> (Revision, Vec<Statement<'a>>) {
    let revision = above.0.saturating_add(REVISION_JUMP);
    let (timeline, mut statements) = next_timeline(head);
    let update =
        Statement::new("UPDATE head SET accepted = ?, revision = ?").number(timeline.0).number(revision);
    statements.extend([update, Statement::new("DELETE FROM changes")]);
    (Revision(revision), statements)
}

async fn commit(mut database: Database, statements: Vec<Statement<'_>>) -> Fallible<()> {
    for statement in statements.into_iter().chain(database.ticket_lock.unlock_statement()) {
        if let Err(error) = database.fetch_within::<()>(LOAD_TIMEOUT, statement).await {
            database.release().await;
            return Err(format!("{error}; nothing was changed").into());
        }
    }
    let committed = database.fetch_within::<()>(LOAD_TIMEOUT, Statement::new("COMMIT")).await;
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

fn in_database(url: &DatabaseUrl) -> impl Fn(BoxError) -> BackupError {
    move |cause| DatabaseError::new(url, cause).into()
}

fn in_file(file: &Path) -> impl Fn(BoxError) -> BackupError {
    move |cause| BackupError::File { file: file.display().to_string(), reason: cause.to_string() }
}
