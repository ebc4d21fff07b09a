//! The store's backups, for the kinds of record that this server has.

use std::path::Path;

use deuteron_store::DatabaseUrl;
use deuteron_store::backup as store;
pub use deuteron_store::backup::{BackupError, Existing, Progress, Summary};
use deuteron_topology::Mac;

use crate::server::built_in_kinds;
use crate::trust::state_file::PreservedTrust;

type Result<T> = std::result::Result<T, BackupError>;

pub async fn save(url: &DatabaseUrl, file: &Path, progress: Progress) -> Result<Summary> {
    store::save(url, &built_in_kinds(), file, progress).await
}

pub async fn check(url: &DatabaseUrl, base_mac: Mac, progress: Progress) -> Result<Summary> {
    store::check(url, &built_in_kinds(), base_mac, progress).await
}

pub fn check_file(file: &Path, progress: Progress) -> Result<Summary> {
    store::check_file(file, &built_in_kinds(), progress)
}

pub async fn repair(url: &DatabaseUrl, base_mac: Mac, progress: Progress) -> Result<(Vec<String>, Summary)> {
    store::repair(url, &built_in_kinds(), base_mac, progress).await
}

/// `state_file` is [a server's](crate::TrustConfig::state_file).
pub async fn restore(
    url: &DatabaseUrl,
    file: &Path,
    existing: Existing,
    state_file: Option<&Path>,
    progress: Progress,
) -> Result<Summary> {
    store::restore(url, &built_in_kinds(), file, existing, &PreservedTrust { state_file }, progress).await
}

pub async fn accept(url: &DatabaseUrl, state_file: Option<&Path>) -> Result<Vec<String>> {
    store::accept(url, &PreservedTrust { state_file }).await
}
