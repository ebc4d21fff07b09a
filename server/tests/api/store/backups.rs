//! Backing up, restoring and checking, beside a running server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use deuteron_server::DatabaseUrl;
use deuteron_server::backup::{self, Existing};
use serde_json::json;
use tempfile::TempDir;

use super::engine::{Engine, Product};
use super::samples::sample;
use crate::harness::*;

fn record_lines(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap().lines().filter(|line| line.starts_with('[')).map(String::from).collect()
}

/// Each database gives back the very lines that it was given, so a backup of any suits any other.
pub async fn a_restore_reaches_a_running_server_whole_or_not_at_all(engine: &Engine) {
    let (database, folder) = (engine.create("restored").await, TempDir::new().unwrap());
    let (url, file): (DatabaseUrl, _) = (database.url().parse().unwrap(), folder.path().join("backup"));
    let cloud = database.serve().await;
    cloud.create("network", json!({"name": "doomed"})).await;
    let before = backup::save(&url, &file, |_| {}).await.unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let lines = record_lines(&file);

    let cut = folder.path().join("cut");
    fs::write(&cut, &fs::read(sample(1)).unwrap()[..5000]).unwrap();
    // This makes the restore fail after it has deleted the records.
    let (obstacle, removal) = match engine.product {
        Product::Sqlite => (
            "CREATE TRIGGER obstacle BEFORE INSERT ON records WHEN NEW.kind = 'subnet'
             BEGIN SELECT RAISE(ABORT, 'obstacle'); END",
            "DROP TRIGGER obstacle",
        ),
        _ => (
            "ALTER TABLE records ADD CONSTRAINT obstacle CHECK (kind <> 'subnet')",
            "ALTER TABLE records DROP CONSTRAINT obstacle",
        ),
    };
    database.run(obstacle).await;
    for (source, existing, reason) in [
        (sample(1), Existing::Refuse, "pass --replace"),
        (cut, Existing::Replace, "checksum"),
        (sample(1), Existing::Replace, "obstacle"),
    ] {
        let error = backup::restore(&url, &source, existing, None, |_| {}).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        let after = backup::save(&url, &file, |_| {}).await.unwrap();
        assert_eq!((after.revision, &record_lines(&file)), (before.revision, &lines));
    }
    database.run(removal).await;

    backup::restore(&url, &sample(1), Existing::Replace, None, |_| {}).await.unwrap();
    backup::save(&url, &file, |_| {}).await.unwrap();
    assert_eq!(record_lines(&file), record_lines(&sample(1)));
    eventually(async || cloud.list("network", "name=blå").await.len() == 1).await;
    assert!(cloud.list("network", "name=doomed").await.is_empty());
    cloud.network().await;
}

pub async fn a_backup_under_writes_is_of_one_revision(engine: &Engine) {
    let (database, folder) = (engine.create("busy").await, TempDir::new().unwrap());
    let (url, file) = (database.url().parse().unwrap(), folder.path().join("backup"));
    let cloud = database.serve().await;
    cloud.network().await;
    let writes = async {
        loop {
            cloud.network().await;
        }
    };
    let backups = async {
        for _ in 0..4 {
            let summary = backup::save(&url, &file, |_| {}).await.unwrap();
            assert_eq!(summary.records["network"] as i64, summary.revision.0);
        }
    };
    tokio::select! {
        () = writes => {}
        () = backups => {}
    }
}

#[tokio::test]
async fn a_check_names_every_fault_and_what_cannot_load_is_not_restored() {
    let engine = Engine::install(Product::Sqlite).await;
    let database = engine.create("faulty").await;
    let (url, file) = (database.url().parse().unwrap(), engine.folder().join("backup"));
    let cloud = database.serve().await;
    let (network, lost) = (cloud.network().await, cloud.network().await);
    let (port, orphan) = (cloud.port(&network, json!({})).await, cloud.subnet(&lost, "10.0.0.0/24").await);
    cloud.create("router", json!({})).await;
    cloud.stop().await;
    assert_eq!(
        backup::check(&url, deuteron_server::Config::DEFAULT_BASE_MAC, |_| {})
            .await
            .unwrap()
            .faults()
            .count(),
        0
    );

    let (port, lost) = (id(&port), id(&lost));
    let damage = format!(
        "DELETE FROM records WHERE id = '{lost}'; UPDATE records SET body = '{{' WHERE kind = 'router';
         INSERT INTO records SELECT kind, '{NO_SUCH_ID}', revision, REPLACE(body, id, '{NO_SUCH_ID}')
         FROM records WHERE id = '{port}'"
    );
    database.run(damage).await;
    let summary = backup::save(&url, &file, |_| {}).await.unwrap();
    let missing = format!("subnet {} refers to the missing network {lost}", id(&orphan));
    for fault in [&missing, "is damaged", "is held by port"] {
        assert!(summary.faults().any(|found| found.contains(fault)), "{summary:?}");
    }
    let target = engine.folder().join("target");
    let error =
        backup::restore(&target.clone().into(), &file, Existing::Refuse, None, |_| {}).await.unwrap_err();
    assert!(error.to_string().contains("no server could load it") && !target.exists(), "{error}");

    let error = backup::save(&url, &engine.folder().join("faulty"), |_| {}).await.unwrap_err();
    assert!(error.to_string().contains("is no backup"), "{error}");
}
