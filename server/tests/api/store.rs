use deuteron_server::{Config, Server};
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection};
use tempfile::TempDir;

use crate::harness::*;

async fn connect(database: &std::path::Path) -> SqliteConnection {
    SqliteConnectOptions::new().filename(database).connect().await.unwrap()
}

async fn execute(database: &std::path::Path, sql: &'static str) {
    sqlx::raw_sql(sql).execute(&mut connect(database).await).await.unwrap();
}

async fn refusal_to_open(database: &std::path::Path) -> String {
    Server::open(Config::new(database)).await.err().expect("the database opened").to_string()
}

#[tokio::test]
async fn everything_answered_is_there_after_a_restart() {
    let cloud = Cloud::start().await;
    let (network, doomed) = (cloud.network().await, cloud.network().await);
    cloud.subnet(&network, "10.0.0.0/22").await;
    cloud.create("subnetpool", json!({"prefixes": ["fd00::/48"]})).await;
    let port = on(&network, json!({"name": "nul \0 and 🦀", "binding:profile": {"a": [1, null]}}));
    cloud.send("POST", "ports", json!({"ports": vec![port; 300]})).await.expect(201);
    let dhcp = on(&doomed, json!({"device_owner": "network:dhcp"}));
    cloud.send("POST", "ports", json!({"ports": vec![dhcp; 300]})).await.expect(201);
    cloud.delete("network", &doomed).await.expect(204);
    cloud.update("network", &network, json!({"name": "renamed"})).await;

    let before = cloud.feed.model.borrow().clone();
    let cloud = cloud.restart().await;
    assert_eq!(cloud.feed.model.borrow().changes_since(&before).count(), 0);
    assert_eq!(addresses(&cloud.port(&network, json!({})).await), ["10.0.1.46"]);
}

#[tokio::test]
async fn a_write_is_in_the_files_when_it_is_answered() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    // Copies of the files of a running server are what a kill would leave.
    let copy = TempDir::new().unwrap();
    std::fs::create_dir(copy.path().join("state")).unwrap();
    for name in ["db", "db-wal"] {
        std::fs::copy(cloud.database().with_file_name(name), database_in(&copy).with_file_name(name))
            .unwrap();
    }
    assert_eq!(Cloud::start_in(copy, |_| {}, |_| {}).await.list("network", "").await, [network]);
}

#[tokio::test]
async fn a_commit_that_fails_shows_nothing_and_the_next_one_works() {
    let cloud = Cloud::start().await;
    let database = cloud.database();
    execute(&database, "CREATE TRIGGER fail BEFORE INSERT ON changes BEGIN SELECT RAISE(ABORT, 'full'); END")
        .await;
    let request = async {
        let answer = cloud.post("network", json!({})).await;
        assert!(answer.headers.contains_key("retry-after"));
        answer.refused(503, "ServiceUnavailable");
    };
    cloud.unchanged_by(request).await;
    execute(&database, "DROP TRIGGER fail").await;
    let network = cloud.network().await;
    assert_eq!(cloud.restart().await.list("network", "").await, [network]);
}

#[tokio::test]
async fn a_head_that_moved_is_followed_forward_but_never_back() {
    let cloud = Cloud::start().await;
    cloud.network().await;
    execute(&cloud.database(), "DELETE FROM records; UPDATE head SET revision = revision + 1").await;
    cloud.post("network", json!({})).await.refused(503, "ServiceUnavailable");
    let network = cloud.network().await;
    assert_eq!(cloud.list("network", "").await, std::slice::from_ref(&network));

    execute(&cloud.database(), "DELETE FROM records; UPDATE head SET revision = 0").await;
    for _ in 0..2 {
        cloud.post("network", json!({})).await.refused(503, "ServiceUnavailable");
    }
    assert_eq!(cloud.list("network", "").await, [network]);
}

#[tokio::test]
async fn the_log_of_changes_is_trimmed() {
    let cloud = Cloud::start().await;
    cloud.network().await;
    let folder = cloud.stop().await;
    execute(&database_in(&folder), "UPDATE head SET revision = 10999").await;
    let cloud = Cloud::start_in(folder, |_| {}, |_| {}).await;
    let network = cloud.network().await;
    let query = sqlx::query_as("SELECT revision, touched FROM changes");
    let log: Vec<(i64, String)> = query.fetch_all(&mut connect(&cloud.database()).await).await.unwrap();
    assert_eq!(log, [(11_000, json!([["network", network["id"]]]).to_string())]);
}

#[tokio::test]
async fn a_database_that_cannot_be_trusted_stops_the_start() {
    let cloud = Cloud::start().await;
    cloud.network().await;
    let database = cloud.database();
    assert!(refusal_to_open(&database).await.contains("another server is using it"));
    let _folder = cloud.stop().await;
    for (damage, reason) in [
        ("UPDATE records SET body = '{}'", "is damaged"),
        ("UPDATE records SET kind = 'wormhole'", "unknown kind wormhole"),
        ("UPDATE head SET format = 99", "it has format 99"),
    ] {
        execute(&database, damage).await;
        let refusal = refusal_to_open(&database).await;
        assert!(refusal.contains(reason) && refusal.contains(database.to_str().unwrap()), "{refusal}");
    }
}
