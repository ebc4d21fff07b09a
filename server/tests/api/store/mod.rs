//! One suite for every database. The cases share a server, and each has a database of its own.

mod backups;
#[path = "../../../../store/tests/databases/engine.rs"]
mod engine;
mod history;
mod outages;
mod outbox;
mod relay;
mod repair;
mod samples;
mod servers;

use deuteron_server::backup::{self, Existing};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::*;
use engine::{Database, Engine, Product, Session};

impl Database {
    pub async fn serve(&self) -> Cloud {
        Cloud::configured(|config| config.database = self.url().parse().unwrap()).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() {
    let engine = Engine::install(Product::Sqlite).await;
    on_any_database(&engine).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgresql() {
    on_a_server(Engine::install(Product::Postgres).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mariadb() {
    like_mariadb(Engine::install(Product::MariaDb).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql() {
    like_mariadb(Engine::install(Product::MySql).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn galera() {
    like_mariadb(Engine::install(Product::Galera).await).await;
}

async fn like_mariadb(engine: Engine) {
    if engine.product != Product::MySql {
        a_database_of_the_first_release_opens_whole(&engine).await;
    }
    if engine.product != Product::Galera {
        Box::pin(outages::a_commit_after_a_stepping_down_is_not_acknowledged(&engine)).await;
    }
    on_a_server(engine).await;
}

/// That release made its tables with the driver's migrator, from the first five files.
async fn a_database_of_the_first_release_opens_whole(engine: &Engine) {
    let database = engine.create("released").await;
    let Session::MariaDb(mut driver) = database.connect().await.unwrap() else { unreachable!() };
    let files = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../store/migrations/mariadb"));
    let migrator = sqlx::migrate::Migrator::new(files).await.unwrap();
    migrator.run_direct(Some(5), &mut driver, false).await.unwrap();
    let checksums = "SELECT CAST(SUM(CRC32(checksum)) AS SIGNED) FROM _sqlx_migrations";
    assert_eq!(
        Session::MariaDb(driver).numbers(checksums).await,
        [6_070_499_842],
        "a released migration was edited"
    );
    let sample = engine.create("released_sample").await.url().parse().unwrap();
    let saved = backup::restore(&sample, &samples::sample(1), Existing::Refuse, None, |_| {}).await.unwrap();
    database.run("INSERT INTO records SELECT * FROM released_sample.records").await;

    let found =
        backup::check(&database.url().parse().unwrap(), deuteron_server::Config::DEFAULT_BASE_MAC, |_| {})
            .await
            .unwrap();
    assert_eq!((&found.records, found.faults().count()), (&saved.records, 0));
    let cloud = database.serve().await;
    assert_eq!(cloud.feed.model.borrow().iter().count(), saved.records.values().sum::<usize>());
    cloud.port(&cloud.list("network", "name=blå").await[0], json!({})).await;
}

async fn on_a_server(mut engine: Engine) {
    tokio::join!(
        Box::pin(on_any_database(&engine)),
        Box::pin(outages::a_commit_in_doubt_is_settled_from_the_log(&engine)),
        Box::pin(outbox::a_commit_in_doubt_sends_its_message_only_if_it_landed(&engine)),
        Box::pin(servers::each_sees_every_write_and_none_gives_an_address_twice(&engine)),
    );
    Box::pin(servers::a_read_passes_a_write_that_waits_for_the_head(&engine)).await;
    outages::a_crash_under_writes_loses_nothing_answered(&mut engine).await;
}

async fn on_any_database(engine: &Engine) {
    tokio::join!(
        Box::pin(everything_answered_is_there_after_a_restart(engine)),
        Box::pin(a_commit_that_fails_shows_nothing_and_the_next_one_works(engine)),
        Box::pin(the_head_is_followed_forward_but_never_back(engine)),
        Box::pin(backups::a_restore_reaches_a_running_server_whole_or_not_at_all(engine)),
        Box::pin(backups::a_backup_under_writes_is_of_one_revision(engine)),
        Box::pin(repair::partial_commits_are_repaired(engine)),
        Box::pin(history::another_database_is_followed_only_once_accepted(engine)),
        Box::pin(the_wait_for_the_head_ends(engine)),
        Box::pin(outbox::messages_are_stored_with_their_change_or_not_at_all(engine)),
        Box::pin(outbox::a_full_outbox_drops_the_oldest(engine)),
        Box::pin(outbox::one_projects_flood_neither_delays_nor_pushes_out_anothers_messages(engine)),
    );
}

#[track_caller]
fn assert_unavailable(answer: Answer) {
    assert!(answer.headers.contains_key("retry-after"), "{answer:?}");
    answer.refused(503, "ServiceUnavailable");
}

async fn everything_answered_is_there_after_a_restart(engine: &Engine) {
    let database = engine.create("restart").await;
    let cloud = database.serve().await;
    let (network, doomed) = (cloud.network().await, cloud.network().await);
    cloud.subnet(&network, "10.0.0.0/22").await;
    cloud.create("subnetpool", json!({"prefixes": ["fd00::/48"]})).await;
    let port = on(&network, json!({"name": "nul \0, 🦀, '?\\", "binding:profile": {"a": [1, null]}}));
    cloud.send("POST", "ports", json!({"ports": vec![port; 300]})).await.expect(201);
    let dhcp = on(&doomed, json!({"device_owner": "network:dhcp"}));
    cloud.send("POST", "ports", json!({"ports": vec![dhcp; 300]})).await.expect(201);
    cloud.delete("network", &doomed).await.expect(204);
    cloud.update("network", &network, json!({"name": "renamed"})).await;

    let before = cloud.feed.model.borrow().clone();
    cloud.stop().await;
    database.run("UPDATE head SET revision = 10999").await;
    let cloud = database.serve().await;
    assert_eq!(cloud.feed.model.borrow().changes_since(&before).count(), 0);
    assert_eq!(addresses(&cloud.port(&network, json!({})).await), ["10.0.1.46"]);
    let log = database.connect().await.unwrap().numbers("SELECT revision FROM changes").await;
    assert_eq!(log, [11_000], "the log was not trimmed");
}

#[tokio::test]
async fn a_write_is_in_sqlites_files_when_it_is_answered() {
    let cloud = Cloud::start().await;
    let network = cloud.show("network", &cloud.network().await).await;
    // Copies of the files of a running server are what a kill would leave.
    let copy = TempDir::new().unwrap();
    std::fs::create_dir(copy.path().join("state")).unwrap();
    for name in ["db", "db-wal"] {
        std::fs::copy(cloud.database().with_file_name(name), database_in(&copy).with_file_name(name))
            .unwrap();
    }
    assert_eq!(Cloud::start_in(copy, |_| {}, |_| {}).await.list("network", "").await, [network]);
}

async fn a_commit_that_fails_shows_nothing_and_the_next_one_works(engine: &Engine) {
    let database = engine.create("failing").await;
    let cloud = database.serve().await;
    // The log's key is taken, so the commit fails after it has written the records.
    database.run("INSERT INTO changes (revision, touched) SELECT revision + 1, '[]' FROM head").await;
    cloud.unchanged_by(async { assert_unavailable(cloud.post("network", json!({})).await) }).await;
    assert_eq!(cloud.get("/readyz").await.expect(503)["database"], false);
    database.run("DELETE FROM changes").await;
    eventually(async || cloud.get("/readyz").await.status == 200).await;
    let network = cloud.show("network", &cloud.network().await).await;
    cloud.stop().await;
    assert_eq!(database.serve().await.list("network", "").await, [network]);
}

async fn the_head_is_followed_forward_but_never_back(engine: &Engine) {
    let database = engine.create("moving").await;
    let cloud = database.serve().await;
    let mut ids = Vec::new();
    for name in ["old-logged", "doomed", "old-unlogged"] {
        ids.push(cloud.create("network", json!({"name": name})).await["id"].take());
    }
    let listed = async || names(&cloud.list("network", "sort_key=name&sort_dir=asc").await).join(" ");

    // One of these changes is left out of the log, so it shows only after a reload.
    let (touched, doomed) = (json!([["network", ids[0]], ["network", ids[1]]]), ids[1].as_str().unwrap());
    let commit = format!(
        "BEGIN; UPDATE head SET revision = revision + 1; DELETE FROM records WHERE id = '{doomed}';
         UPDATE records SET body = REPLACE(body, 'old-', 'new-');
         INSERT INTO changes (revision, touched) SELECT revision, '{touched}' FROM head; COMMIT"
    );
    database.run(commit).await;
    cloud.post("port", json!({"network_id": doomed})).await.refused(404, "NetworkNotFound");
    assert_eq!(listed().await, "new-logged old-unlogged");

    // An idle server follows too.
    database.run("UPDATE head SET revision = revision + 1").await;
    eventually(async || listed().await == "new-logged new-unlogged").await;
    database.run("UPDATE head SET revision = revision + 1").await;
    cloud.create("network", json!({"name": "z"})).await;

    database.run("DELETE FROM records; UPDATE head SET revision = 0").await;
    for _ in 0..2 {
        assert_unavailable(cloud.post("network", json!({})).await);
    }
    assert_eq!(listed().await, "new-logged new-unlogged z");
}

async fn the_wait_for_the_head_ends(engine: &Engine) {
    let database = engine.create("held").await;
    let cloud = database.serve().await;
    let mut holder = database.connect().await.unwrap();
    holder.run("BEGIN; UPDATE head SET revision = revision + 1").await;
    assert_unavailable(cloud.post("network", json!({})).await);
    holder.run("ROLLBACK").await;
    let network = cloud.show("network", &cloud.network().await).await;
    assert_eq!(cloud.list("network", "").await, [network]);
}
