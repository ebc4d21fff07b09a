//! Keeps the directory on the node's disk, so that a restarted agent serves its guests with no server.
//!
//! Appliances are left out, because their plans hold secrets. Their programs outlive the agent anyway.

use std::convert::Infallible;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deuteron_protocol::{ServiceUpdate, ZoneUpdate};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::directory::Directory;

const FORMAT: u32 = 1;
/// A write is followed by a pause this many times as long, so that a large plan costs a small share of the time.
const PAUSE_FACTOR: u32 = 20;
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// A file that someone has deleted is written again after this long.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// The messages that would bring an empty directory up to date.
#[derive(Serialize, Deserialize)]
struct SavedPlan {
    format: u32,
    services: ServiceUpdate,
    names: Vec<ZoneUpdate>,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// A file that cannot be used costs only the time until a server answers.
pub fn load(file: &Path) -> Directory {
    let loaded = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Directory::default()),
        read => read.map_err(Into::into).and_then(|bytes| decode(&bytes)),
    };
    loaded.unwrap_or_else(|error| {
        tracing::warn!(
            "guests are not served until a server answers: cannot use {}: {error}",
            file.display()
        );
        Directory::default()
    })
}

pub fn decode(bytes: &[u8]) -> Result<Directory> {
    let Header { format } = serde_json::from_slice(bytes)?;
    ensure!(format <= FORMAT, "a later release wrote it, in format {format}");
    let SavedPlan { services, names, .. } = serde_json::from_slice(bytes)?;
    let mut directory = Directory::default();
    directory.apply_services(services);
    names.into_iter().for_each(|names| directory.apply_names(names));
    Ok(directory)
}

fn snapshot(directory: &Directory) -> SavedPlan {
    let (services, names) = directory.to_updates();
    SavedPlan { format: FORMAT, services, names }
}

/// The file is replaced atomically, and only its owner can read it.
fn write(file: &Path, plan: &SavedPlan) -> Result<()> {
    let folder = file.parent().context("it is in no folder")?;
    fs::create_dir_all(folder)?;
    let mut temporary = NamedTempFile::new_in(folder)?;
    temporary.write_all(&serde_json::to_vec(plan)?)?;
    temporary.as_file().sync_all()?;
    temporary.persist(file).map(drop).map_err(|failure| failure.error.into())
}

/// Saves what is still unsaved when it is dropped, as it is when the agent stops.
pub struct Saver<'a> {
    file: &'a Path,
    directory: watch::Receiver<Directory>,
    saved_version: u64,
}

impl<'a> Saver<'a> {
    pub fn new(file: &'a Path, directory: watch::Receiver<Directory>) -> Self {
        let saved_version = directory.borrow().version;
        Self { file, directory, saved_version }
    }

    pub async fn run(mut self) -> Infallible {
        let mut logged = None;
        loop {
            // The sender outlives this, so the wait cannot fail.
            let changed = self.directory.wait_for(|directory| directory.version != self.saved_version);
            let is_saved = timeout(CHECK_INTERVAL, changed).await.is_err();
            if is_saved && (self.file.exists() || self.directory.borrow().local_ports.is_empty()) {
                continue;
            }
            let (start, file) = (Instant::now(), self.file.to_owned());
            let (version, plan) = {
                let directory = self.directory.borrow();
                (directory.version, snapshot(&directory))
            };
            let outcome = tokio::task::spawn_blocking(move || write(&file, &plan)).await;
            let problem = outcome.map_err(Into::into).flatten().err().map(|error| error.to_string());
            match &problem {
                None => self.saved_version = version,
                Some(problem) if Some(problem) != logged.as_ref() => tracing::error!(
                    "cannot write {}, so a restart would need a server: {problem}; trying again",
                    self.file.display()
                ),
                Some(_) => {}
            }
            logged = problem;
            sleep((start.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        }
    }
}

impl Drop for Saver<'_> {
    fn drop(&mut self) {
        let directory = self.directory.borrow();
        if directory.version != self.saved_version
            && let Err(error) = write(self.file, &snapshot(&directory))
        {
            tracing::error!("cannot write {}: {error}", self.file.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use serde_json::Value;

    use super::*;
    use crate::services::sample::FORMAT_1;

    #[test]
    fn format_1_opens_whole_and_is_written_back_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("plan.json");
        write(&file, &snapshot(&decode(FORMAT_1).unwrap())).unwrap();
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(
            serde_json::json!(snapshot(&load(&file))),
            serde_json::from_slice::<Value>(FORMAT_1).unwrap()
        );
    }

    #[test]
    fn a_cut_file_or_a_later_format_is_not_used() {
        assert!(decode(&FORMAT_1[..FORMAT_1.len() / 2]).is_err());
        let later = decode(br#"{"format": 2, "services": "other"}"#);
        assert!(later.is_err_and(|error| error.to_string().contains("later release")));
    }
}
