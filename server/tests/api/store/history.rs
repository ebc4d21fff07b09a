//! A database that does not continue what a server or a node has seen.

use deuteron_protocol::{AgentMessage, NodeReport, ServerMessage};
use deuteron_server::backup;
use deuteron_topology::LogPosition;
use serde_json::json;
use tempfile::TempDir;

use super::assert_unavailable;
use super::engine::Engine;
use crate::agents::{Agent, refused, report};
use crate::harness::*;

fn marked(number: u8, mark: LogPosition) -> NodeReport {
    NodeReport { log_position: Some(mark), ..report(number) }
}

async fn next_mark(agent: &mut Agent) -> LogPosition {
    agent.send(&AgentMessage::Heartbeat).await;
    loop {
        if let ServerMessage::LogPosition(mark) = agent.next_of_all().await.unwrap() {
            return mark;
        }
    }
}

pub async fn another_database_is_followed_only_once_accepted(engine: &Engine) {
    let database = engine.create("swapped").await;
    let cloud = database.serve().await;
    let mut agent = Agent::join(&cloud, &report(1)).await;
    cloud.network().await;
    let mark = next_mark(&mut agent).await;

    database.run("BEGIN; UPDATE head SET era = 5, revision = 900; DELETE FROM records; COMMIT").await;
    assert_unavailable(cloud.post("network", json!({})).await);
    refused(&cloud, &marked(2, mark), "deuteron db accept").await;
    assert_eq!(cloud.list("network", "").await.len(), 1);

    backup::accept(&database.url().parse().unwrap(), None).await.unwrap();
    eventually(async || cloud.list("network", "").await.is_empty()).await;
    cloud.network().await;
    let mut agent = Agent::open(&cloud).await;
    agent.tell(&marked(2, mark)).await;
    assert!(
        matches!(agent.next_of_all().await, Some(ServerMessage::LogPosition(new)) if new.timeline > mark.timeline)
    );
}

#[tokio::test]
async fn an_older_copy_stays_refused_however_many_writes_it_takes() {
    let cloud = Cloud::start().await;
    // Accepting forgives the past, and not what is lost later.
    backup::accept(&cloud.database().into(), None).await.unwrap();
    let mut agent = Agent::join(&cloud, &report(1)).await;
    cloud.network().await;
    let before = next_mark(&mut agent).await;
    let copy = TempDir::new().unwrap();
    std::fs::create_dir(copy.path().join("state")).unwrap();
    for name in ["db", "db-wal"] {
        std::fs::copy(cloud.database().with_file_name(name), database_in(&copy).with_file_name(name))
            .unwrap();
    }
    cloud.network().await;
    let early = next_mark(&mut agent).await;

    let cloud = cloud.restart().await;
    let mut agent = Agent::join(&cloud, &marked(1, early)).await;
    cloud.network().await;
    let late = next_mark(&mut agent).await;
    Agent::join(&cloud, &marked(2, early)).await;

    let older = Cloud::start_in(copy, |_| {}, |_| {}).await;
    refused(&older, &marked(1, early), "an older copy").await;
    let refusal = older.post("network", json!({})).await.expect(503);
    assert!(refusal.to_string().contains("deuteron db accept"), "{refusal}");
    assert_eq!(older.get("/readyz").await.expect(503)["database_is_current"], false);

    // One node cannot hold up the others.
    let _others =
        [Agent::join(&older, &marked(2, before)).await, Agent::join(&older, &marked(3, before)).await];
    for _ in 0..5 {
        refused(&older, &marked(1, early), "an older copy").await;
        refused(&older, &marked(1, late), "an older copy").await;
        older.network().await;
    }
    assert!(older.feed.model.borrow().revision() > late.revision);
}
