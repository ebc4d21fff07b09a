//! Which databases open, and what the others are refused with.

use crate::engine::{Database, Engine};
use crate::harness::{open, write_and_close};

async fn refusal(database: &Database) -> String {
    let refusal = open(&database.url()).await.err().expect("the database opened").to_string();
    assert!(refusal.contains(&database.name) && !refusal.contains("hidden"), "{refusal}");
    refusal
}

pub async fn an_interrupted_migration_is_finished(engine: &Engine) {
    let database = engine.create("interrupted").await;
    open(&database.url()).await.unwrap().close().await;
    // This is what a kill in the middle of the first start leaves.
    database.run("UPDATE _sqlx_migrations SET success = FALSE; DROP TABLE changes").await;
    write_and_close(&database.url()).await;
}

pub async fn a_running_server_that_takes_no_turns_stops_the_start(engine: &Engine) {
    let database = engine.create("mixed").await;
    open(&database.url()).await.unwrap().close().await;
    database.run("DROP TABLE turns; DELETE FROM _sqlx_migrations WHERE version > 5").await;
    database
        .run("INSERT INTO servers (address, url, token, beat, confirmed) VALUES ('', 'http://old', 0, 0, 0)")
        .await;
    let mut session = database.connect().await.unwrap();
    let heartbeats = async {
        loop {
            session.run("UPDATE servers SET beat = beat + 1").await;
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
    };
    let refusal = tokio::select! { refusal = refusal(&database) => refusal, never = heartbeats => never };
    assert!(refusal.contains("http://old runs an older version"), "{refusal}");
    let newest = "SELECT MAX(version) FROM _sqlx_migrations";
    assert_eq!(database.connect().await.unwrap().numbers(newest).await, [5]);
    // Its row is still there, as after a crash.
    write_and_close(&database.url()).await;
}

pub async fn only_one_server_gets_in(engine: &Engine) {
    let database = engine.create("shared").await;
    // Ending its runtime stops a server as a kill would: its files and sockets close with no farewell.
    let (runtime, url) = (tokio::runtime::Runtime::new().unwrap(), database.url());
    let first = runtime.spawn(async move { open(&url).await }).await.unwrap().unwrap();
    let refusal = refusal(&database).await;
    tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
    assert!(refusal.contains("another server is using it"), "{refusal}");
    write_and_close(&database.url()).await;
    drop(first);
}

pub async fn a_database_that_cannot_be_trusted_stops_the_start(engine: &Engine) {
    let database = engine.create("untrusted").await;
    write_and_close(&database.url()).await;
    for (damage, reason) in [
        ("UPDATE records SET body = '{}'", "is damaged"),
        ("UPDATE records SET kind = 'wormhole'", "unknown kind wormhole"),
        ("UPDATE _sqlx_migrations SET version = 99 WHERE version = 2", "its tables are newer"),
        ("UPDATE head SET format = 99", "it has format 99"),
        ("DROP TABLE head; CREATE TABLE networks (id VARCHAR(36))", "Neutron's own tables"),
    ] {
        database.run(damage).await;
        let refusal = refusal(&database).await;
        assert!(refusal.contains(reason), "{refusal}");
    }
}

pub async fn a_wrong_password_is_not_shown(engine: &Engine) {
    let url = engine.create("guarded").await.url().replace("hidden", "hidden2");
    let error = open(&url).await.err().expect("the database opened");
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("password") && !shown.contains("hidden"), "{shown}");
}
