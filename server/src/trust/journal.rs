//! What no restore may undo: revocations, replaced keys and retired authorities.
//!
//! The database may be lost or go back in time, so each server also keeps these in a file of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use deuteron_store::backup::{Preserve, StoredRow};
use deuteron_topology::{Enrolment, Kind, Model, Record, Stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Trust;
use super::authority::StoredAuthority;
use super::records::Token;
use crate::access::Caller;
use crate::error::Result;
use crate::resource::Transaction;

/// The kinds that [`Facts`] are made of.
const KINDS: [Kind; 2] = [StoredAuthority::KIND, Enrolment::KIND];
/// Nodes that join together cost one write of the file.
const PAUSE: Duration = Duration::from_secs(1);

/// One cloud's, at one time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Facts {
    authority: Option<StoredAuthority>,
    enrolments: BTreeMap<String, Enrolment>,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    changed_at: Timestamp,
    /// The latest first. A server that is started on a wrong database must not forget the right one.
    clouds: Vec<Facts>,
}

/// Keeps a restore from undoing revocations, replaced keys and rotations.
pub struct PreservedTrust<'a> {
    pub journal: Option<&'a Path>,
}

impl Preserve for PreservedTrust<'_> {
    fn kinds(&self) -> &[Kind] {
        &KINDS
    }

    /// Nothing proves that a stored token is unused, so none survives a restore.
    fn discarded_kinds(&self) -> &[Kind] {
        &[Token::KIND]
    }

    fn updates(&self, restored: &[StoredRow], replaced: Option<&[StoredRow]>) -> (Vec<Stored>, Vec<String>) {
        Facts::of_rows(restored).updates(replaced.map(Facts::of_rows).as_ref(), self.journal)
    }
}

impl Facts {
    /// From each row's kind and body. A damaged one says nothing.
    fn of_rows(rows: &[StoredRow]) -> Self {
        let mut facts = Self::default();
        for (kind, _, body) in rows {
            if kind == StoredAuthority::KIND.name {
                facts.authority = serde_json::from_str(body).ok();
            } else if kind == Enrolment::KIND.name
                && let Ok(enrolment) = serde_json::from_str::<Enrolment>(body)
            {
                facts.enrolments.insert(enrolment.host.clone(), enrolment);
            }
        }
        facts
    }

    /// Keeps the later of each thing. It says no, and does nothing, if `other` is another cloud's.
    fn absorb(&mut self, other: &Self) -> bool {
        match (&self.authority, &other.authority) {
            (Some(own), Some(theirs)) if own.fingerprints().is_disjoint(&theirs.fingerprints()) => {
                return false;
            }
            (Some(own), Some(theirs)) if own.steps() >= theirs.steps() => {}
            (_, Some(theirs)) => self.authority = Some(theirs.clone()),
            (_, None) => {}
        }
        for (host, theirs) in &other.enrolments {
            if self.enrolments.get(host).is_none_or(|own| own.since < theirs.since) {
                self.enrolments.insert(host.clone(), theirs.clone());
            }
        }
        true
    }

    /// Nothing shows whose a database with no authority was, so a cloud that has one takes nothing from it.
    fn may_continue(&self, other: &Self) -> bool {
        self.authority.is_none() || other.authority.is_some()
    }

    /// Stores what is later than the database's, and counts that.
    fn store(self, tx: &mut Transaction) -> Result<usize> {
        let steps = StoredAuthority::of(tx.model()).map_or(0, StoredAuthority::steps);
        let authority = self.authority.filter(|it| it.steps() > steps);
        let is_later = |it: &Enrolment| tx.model().get(it.id()).is_none_or(|stored| stored.since < it.since);
        let enrolments: Vec<_> = self.enrolments.into_values().filter(is_later).collect();
        let count = enrolments.len() + usize::from(authority.is_some());
        Token::withdraw(tx, |_| count > 0);
        authority.into_iter().try_for_each(|it| tx.put(it))?;
        enrolments.into_iter().try_for_each(|it| tx.put(it)).map(|()| count)
    }

    /// The records that bring these facts up to date with those of the database that they replace and
    /// with the journal, and what the operator should know of that.
    fn updates(&self, replaced: Option<&Self>, journal: Option<&Path>) -> (Vec<Stored>, Vec<String>) {
        let (mut latest, mut notes) = (self.clone(), Vec::new());
        let is_continued = replaced.is_some_and(|it| *it != Self::default() && latest.absorb(it));
        if is_continued {
            notes.push("Nodes were compared with those of the database that was replaced.".into());
        }
        let place = journal.map_or("a server's journal".into(), |file| file.display().to_string());
        match journal.map_or(Ok(None), read) {
            Ok(Some(Journal { changed_at, clouds }))
                if clouds.iter().filter(|it| latest.may_continue(it) && latest.absorb(it)).count() > 0 =>
            {
                notes.push(format!(
                    "Nodes were compared with {place}, which last changed at {changed_at:.0}. It lacks \
                     whatever happened after its server last ran."
                ));
            }
            _ if is_continued => {}
            outcome => {
                let why =
                    outcome.map_or_else(|error| error.to_string(), |_| "it has nothing of this cloud".into());
                notes.push(format!(
                    "IT IS NOT KNOWN which nodes were revoked, which keys replaced and which authority retired \
                     after these records were written, as {place} is of no use: {why}. A server that has this cloud's \
                     journal will put them back. If none has, check `deuteron node list` and revoke again."
                ));
            }
        }

        let mut records = Vec::new();
        // An operator's authority is stored only once it is rotated.
        let is_news = |it: &StoredAuthority| {
            Some(it) != self.authority.as_ref() && (it.steps() > 0 || it.current.key.is_some())
        };
        if let Some(authority) = latest.authority.filter(is_news) {
            notes.push(format!("Kept the later authority, {:.16}.", authority.current.fingerprint()));
            records.push(Stored::new(authority));
        }
        for (host, enrolment) in latest.enrolments {
            if self.enrolments.get(&host) != Some(&enrolment) {
                let what = if enrolment.is_revoked() { "revocation" } else { "later key" };
                notes.push(format!("Kept the {what} of {host}."));
                records.push(Stored::new(enrolment));
            }
        }
        notes.insert(0, "Every token to join with is withdrawn.".into());
        (records, notes)
    }
}

fn read(file: &Path) -> io::Result<Option<Journal>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
    }
}

/// The file appears whole or not at all, and only its owner can read it. Returns the latest of this cloud.
fn record(file: &Path, mut facts: Facts) -> io::Result<Facts> {
    let known = match read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            tracing::warn!("{} is damaged, and is written anew: {error}", file.display());
            Vec::new()
        }
        journal => journal?.map(|journal| journal.clouds).unwrap_or_default(),
    };
    let mut is_same = |it: &Facts| it.may_continue(&facts) && facts.may_continue(it) && facts.absorb(it);
    let mut clouds: Vec<_> = known.iter().filter(|it| !is_same(it)).cloned().collect();
    clouds.insert(0, facts.clone());
    if clouds == known {
        return Ok(facts);
    }
    let file = std::path::absolute(file)?;
    let folder = file.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec(&Journal { changed_at: Timestamp::now(), clouds })?)?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    File::open(folder)?.sync_all().map(|()| facts)
}

impl Trust {
    /// Brings the journal up to date, and the database too if that has gone back in time.
    pub async fn sync_journal(&self) {
        let Some(file) = self.config.journal.clone() else { return };
        let _turn = self.journal.lock().await;
        let model = self.cloud.store.snapshot();
        let authority = self.in_force(&model);
        let write = move || {
            let enrolments = model.all::<Enrolment>().map(|it| (it.host.clone(), it.clone())).collect();
            let facts = Some(Facts { authority, enrolments }).filter(|it| *it != Facts::default())?;
            let latest = record(&file, facts.clone()).inspect_err(|error| {
                tracing::error!(
                    "cannot write {}, so a restore into an empty database could undo revocations: {error}; \
                     choose another --state-dir",
                    file.display()
                );
            });
            // Only an authority shows that the database is this cloud's.
            latest.ok().filter(|latest| facts.authority.is_some() && *latest != facts)
        };
        let Ok(Some(latest)) = tokio::task::spawn_blocking(write).await else { return };
        match self.cloud.write(Caller::system(), move |tx| latest.store(tx)).await {
            Ok(0) => {}
            Ok(count) => tracing::warn!(
                "the database lacked {count} later revocations, keys or rotations, which this server's journal \
                 has put back; every token is withdrawn"
            ),
            Err(error) => tracing::error!("cannot store the revocations that the database lacks: {error}"),
        }
    }

    pub(super) async fn keep_journal(&self) -> Infallible {
        let (mut models, mut seen) = (self.cloud.store.watch(), None::<Model>);
        loop {
            let model = models.borrow_and_update().clone();
            let has_news = |seen: Model| model.changes_since(&seen).any(|it| KINDS.contains(&it.record.kind));
            if seen.replace(model.clone()).is_none_or(has_news) {
                self.sync_journal().await;
            }
            tokio::time::sleep(PAUSE).await;
            if models.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cloud(authority: &StoredAuthority, key: Option<&str>, second: i64) -> Facts {
        let since = Timestamp::from_second(second).unwrap();
        let enrolment = Enrolment { host: "a".into(), key: key.map(Into::into), since };
        Facts { authority: Some(authority.clone()), enrolments: [("a".into(), enrolment)].into() }
    }

    #[test]
    fn a_journal_keeps_the_latest_of_each_cloud_whatever_database_its_server_meets() {
        let folder = tempfile::TempDir::new().unwrap();
        let file = folder.path().join("journal");
        let [first, second, foreign] = [(); 3].map(|()| super::super::generate().unwrap());
        let (old, foreign) = (StoredAuthority::new(first), StoredAuthority::new(foreign));
        let new = StoredAuthority { next: Some(second), ..old.clone() }.after_retirement().unwrap();
        let (backup, latest) = (cloud(&old, Some("key"), 1), cloud(&new, None, 2));
        let unknown = |notes: &[String]| notes.iter().any(|note| note.contains("NOT KNOWN"));
        assert!(unknown(&backup.updates(Some(&Facts::default()), Some(&file)).1));

        record(&file, cloud(&foreign, Some("other"), 3)).unwrap();
        assert!(unknown(&backup.updates(None, Some(&file)).1));
        let nameless = Facts { authority: None, ..cloud(&foreign, Some("other"), 5) };
        for facts in [latest.clone(), nameless, backup.clone(), cloud(&foreign, Some("other"), 4)] {
            record(&file, facts).unwrap();
        }
        let wanted = [Stored::new(new), Stored::new(latest.enrolments["a"].clone())];
        for (records, notes) in [backup.updates(None, Some(&file)), backup.updates(Some(&latest), None)] {
            assert_eq!(records, wanted);
            assert!(!unknown(&notes));
        }
        assert_eq!(latest.updates(Some(&backup), None).0, []);
    }
}
