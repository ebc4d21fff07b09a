//! The trust state file: revocations, replaced keys and retired authorities, which no restore may undo.
//!
//! The database may be lost or go back in time, so each server also keeps these in a file of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use deuteron_protocol::StoredToken;
use deuteron_store::backup::{Preserve, StoredRow};
use deuteron_topology::{Enrolment, Kind, Model, Record, Stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Trust;
use super::authority::StoredAuthority;
use super::records::withdraw_tokens;
use crate::access::Caller;
use crate::error::Result;
use crate::resource::Transaction;

/// The kinds that [`TrustState`] are made of.
const KINDS: [Kind; 2] = [StoredAuthority::KIND, Enrolment::KIND];
/// Nodes that join together cost one write of the file.
const PAUSE: Duration = Duration::from_secs(1);

/// The trust state of one cloud at one time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct TrustState {
    authority: Option<StoredAuthority>,
    enrolments: BTreeMap<String, Enrolment>,
}

#[derive(Serialize, Deserialize)]
struct StateFile {
    changed_at: Timestamp,
    /// The latest first. A server that is started on a wrong database must not forget the right one.
    clouds: Vec<TrustState>,
}

/// Keeps a restore from undoing revocations, replaced keys and rotations.
pub struct PreservedTrust<'a> {
    pub state_file: Option<&'a Path>,
}

impl Preserve for PreservedTrust<'_> {
    fn kinds(&self) -> &[Kind] {
        &KINDS
    }

    /// Nothing proves that a stored token is unused, so none survives a restore.
    fn discarded_kinds(&self) -> &[Kind] {
        &[StoredToken::KIND]
    }

    fn updates(&self, restored: &[StoredRow], replaced: Option<&[StoredRow]>) -> (Vec<Stored>, Vec<String>) {
        TrustState::of_rows(restored).updates(replaced.map(TrustState::of_rows).as_ref(), self.state_file)
    }
}

impl TrustState {
    /// Damaged rows are skipped.
    fn of_rows(rows: &[StoredRow]) -> Self {
        let mut state = Self::default();
        for (kind, _, body) in rows {
            if kind == StoredAuthority::KIND.name {
                state.authority = serde_json::from_str(body).ok();
            } else if kind == Enrolment::KIND.name
                && let Ok(enrolment) = serde_json::from_str::<Enrolment>(body)
            {
                state.enrolments.insert(enrolment.host.clone(), enrolment);
            }
        }
        state
    }

    /// Keeps the later version of each item. Returns false, and changes nothing, if `other` belongs to
    /// another cloud.
    fn merge(&mut self, other: &Self) -> bool {
        match (&self.authority, &other.authority) {
            (Some(own), Some(theirs)) if own.fingerprints().is_disjoint(&theirs.fingerprints()) => {
                return false;
            }
            (Some(own), Some(theirs)) if own.generation() >= theirs.generation() => {}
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

    /// A state with no authority cannot be tied to a cloud, so it is never merged into one that has an
    /// authority.
    fn may_merge(&self, other: &Self) -> bool {
        self.authority.is_none() || other.authority.is_some()
    }

    /// Stores what is later than the database's, and counts that.
    fn store(self, tx: &mut Transaction) -> Result<usize> {
        let generation = StoredAuthority::of(tx.model()).map_or(0, StoredAuthority::generation);
        let authority = self.authority.filter(|it| it.generation() > generation);
        let is_later = |it: &Enrolment| tx.model().get(it.id()).is_none_or(|stored| stored.since < it.since);
        let enrolments: Vec<_> = self.enrolments.into_values().filter(is_later).collect();
        let count = enrolments.len() + usize::from(authority.is_some());
        withdraw_tokens(tx, |_| count > 0);
        authority.into_iter().try_for_each(|it| tx.put(it))?;
        enrolments.into_iter().try_for_each(|it| tx.put(it)).map(|()| count)
    }

    /// Returns the records that bring this state up to date with the replaced database and with the state
    /// file, and notes for the operator.
    fn updates(&self, replaced: Option<&Self>, state_file: Option<&Path>) -> (Vec<Stored>, Vec<String>) {
        let (mut latest, mut notes) = (self.clone(), Vec::new());
        let is_continued = replaced.is_some_and(|it| *it != Self::default() && latest.merge(it));
        if is_continued {
            notes.push("Nodes were compared with those of the database that was replaced.".into());
        }
        let file_name =
            state_file.map_or("a server's trust state file".into(), |file| file.display().to_string());
        match state_file.map_or(Ok(None), read) {
            Ok(Some(StateFile { changed_at, clouds }))
                if clouds.iter().filter(|it| latest.may_merge(it) && latest.merge(it)).count() > 0 =>
            {
                notes.push(format!(
                    "Nodes were compared with {file_name}, which last changed at {changed_at:.0}. It lacks \
                     whatever happened after its server last ran."
                ));
            }
            _ if is_continued => {}
            outcome => {
                let why =
                    outcome.map_or_else(|error| error.to_string(), |_| "it has nothing of this cloud".into());
                notes.push(format!(
                    "IT IS NOT KNOWN which nodes were revoked, which keys replaced and which authority retired \
                     after these records were written, as {file_name} is of no use: {why}. A server that has this cloud's \
                     trust state file will put them back. If none has, check `deuteron node list` and revoke again."
                ));
            }
        }

        let mut records = Vec::new();
        // An operator's authority is stored only once it is rotated.
        let is_later = |it: &StoredAuthority| {
            Some(it) != self.authority.as_ref() && (it.generation() > 0 || it.current.key.is_some())
        };
        if let Some(authority) = latest.authority.filter(is_later) {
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

fn read(file: &Path) -> io::Result<Option<StateFile>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
    }
}

/// Merges `state` into the file atomically, readable only by its owner. Returns this cloud's merged state.
fn update_file(file: &Path, mut state: TrustState) -> io::Result<TrustState> {
    let known = match read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
            tracing::warn!("{} is damaged, and is written anew: {error}", file.display());
            Vec::new()
        }
        state_file => state_file?.map(|state_file| state_file.clouds).unwrap_or_default(),
    };
    let mut is_same = |it: &TrustState| it.may_merge(&state) && state.may_merge(it) && state.merge(it);
    let mut clouds: Vec<_> = known.iter().filter(|it| !is_same(it)).cloned().collect();
    clouds.insert(0, state.clone());
    if clouds == known {
        return Ok(state);
    }
    let file = std::path::absolute(file)?;
    let folder = file.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(&serde_json::to_vec(&StateFile { changed_at: Timestamp::now(), clouds })?)?;
    temporary.as_file().sync_all()?;
    temporary.persist(&file)?;
    File::open(folder)?.sync_all().map(|()| state)
}

impl Trust {
    /// Brings the state file up to date, and the database too if that has gone back in time.
    pub async fn sync_state_file(&self) {
        let Some(file) = self.config.state_file.clone() else { return };
        let _guard = self.state_file.lock().await;
        let model = self.cloud.store.snapshot();
        let authority = self.effective_authority(&model);
        let write = move || {
            let enrolments = model.all::<Enrolment>().map(|it| (it.host.clone(), it.clone())).collect();
            let state =
                Some(TrustState { authority, enrolments }).filter(|it| *it != TrustState::default())?;
            let latest = update_file(&file, state.clone()).inspect_err(|error| {
                tracing::error!(
                    "cannot write {}, so a restore into an empty database could undo revocations: {error}; \
                     choose another --state-dir",
                    file.display()
                );
            });
            // Only an authority shows that the database is this cloud's.
            latest.ok().filter(|latest| state.authority.is_some() && *latest != state)
        };
        let Ok(Some(latest)) = tokio::task::spawn_blocking(write).await else { return };
        match self.cloud.write(Caller::system(), move |tx| latest.store(tx)).await {
            Ok(0) => {}
            Ok(count) => tracing::warn!(
                "the database lacked {count} later revocations, keys or rotations, which this server's trust state file \
                 has put back; every token is withdrawn"
            ),
            Err(error) => tracing::error!("cannot store the revocations that the database lacks: {error}"),
        }
    }

    pub(super) async fn maintain_state_file(&self) -> Infallible {
        let (mut models, mut seen) = (self.cloud.store.watch(), None::<Model>);
        loop {
            let model = models.borrow_and_update().clone();
            let has_changed =
                |seen: Model| model.changes_since(&seen).any(|it| KINDS.contains(&it.record.kind));
            if seen.replace(model.clone()).is_none_or(has_changed) {
                self.sync_state_file().await;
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

    fn cloud(authority: &StoredAuthority, key: Option<&str>, second: i64) -> TrustState {
        let since = Timestamp::from_second(second).unwrap();
        let enrolment = Enrolment { host: "a".into(), key: key.map(Into::into), since };
        TrustState { authority: Some(authority.clone()), enrolments: [("a".into(), enrolment)].into() }
    }

    #[test]
    fn the_file_keeps_the_latest_state_of_each_cloud_whatever_the_database() {
        let folder = tempfile::TempDir::new().unwrap();
        let file = folder.path().join("state");
        let [first, second, foreign] = [(); 3].map(|()| super::super::generate().unwrap());
        let (old, foreign) = (StoredAuthority::new(first), StoredAuthority::new(foreign));
        let new = StoredAuthority { next: Some(second), ..old.clone() }.after_retirement().unwrap();
        let (backup, latest) = (cloud(&old, Some("key"), 1), cloud(&new, None, 2));
        let unknown = |notes: &[String]| notes.iter().any(|note| note.contains("NOT KNOWN"));
        assert!(unknown(&backup.updates(Some(&TrustState::default()), Some(&file)).1));

        update_file(&file, cloud(&foreign, Some("other"), 3)).unwrap();
        assert!(unknown(&backup.updates(None, Some(&file)).1));
        let nameless = TrustState { authority: None, ..cloud(&foreign, Some("other"), 5) };
        for state in [latest.clone(), nameless, backup.clone(), cloud(&foreign, Some("other"), 4)] {
            update_file(&file, state).unwrap();
        }
        let wanted = [Stored::new(new), Stored::new(latest.enrolments["a"].clone())];
        for (records, notes) in [backup.updates(None, Some(&file)), backup.updates(Some(&latest), None)] {
            assert_eq!(records, wanted);
            assert!(!unknown(&notes));
        }
        assert_eq!(latest.updates(Some(&backup), None).0, []);
    }
}
