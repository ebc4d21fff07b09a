//! What only a database on a server can do: go away.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use serde_json::json;

use super::assert_unavailable;
use super::engine::Engine;
use super::relay::{Fault, Relay};
use crate::harness::*;

pub async fn a_commit_in_doubt_is_settled_from_the_log(engine: &Engine) {
    let database = engine.create("doubt").await;
    let relay = Relay::to(&database);
    let cloud = relay.database.serve().await;
    let listed =
        async |cloud: &Cloud| names(&cloud.list("network", "sort_key=name&sort_dir=asc").await).join(" ");

    relay.plan(Some(Fault::LoseAnswer));
    cloud.create("network", json!({"name": "a"})).await;
    for fault in [Fault::LoseCommit, Fault::Freeze] {
        assert!(relay.plan(Some(fault)).is_none(), "the relay saw no commit");
        let answer = cloud.post("network", json!({"name": "lost"})).await;
        assert!(answer.body.to_string().contains("nothing was changed"), "{answer:?}");
        assert_unavailable(answer);
        assert_eq!(listed(&cloud).await, "a");
    }

    relay.plan(Some(Fault::LoseAnswerAndStayAway));
    let answer = cloud.post("network", json!({"name": "b"})).await;
    assert!(answer.body.to_string().contains("Check whether it took effect"), "{answer:?}");
    assert_unavailable(answer);
    assert_unavailable(cloud.post("network", json!({"name": "refused"})).await);
    assert_eq!(listed(&cloud).await, "a");
    assert_eq!(cloud.get("/readyz").await.expect(503)["database"], false);
    cloud.get("/healthz").await.expect(200);
    assert!(crate::monitoring::metrics(&cloud).await.1.contains("deuteron_part_up{part=\"database\"} 0"));
    relay.plan(None);
    eventually(async || listed(&cloud).await == "a b").await;
    eventually(async || cloud.get("/readyz").await.status == 200).await;

    cloud.stop().await;
    assert_eq!(listed(&database.serve().await).await, "a b");
}

/// The tests' account has every privilege, so the database itself takes this commit.
pub async fn a_commit_after_a_stepping_down_is_not_acknowledged(engine: &Engine) {
    let database = engine.create("stepping").await;
    let relay = Relay::to(&database);
    let cloud = relay.database.serve().await;
    relay.plan(Some(Fault::StepDown));
    let answer = cloud.post("network", json!({})).await;
    assert!(answer.body.to_string().contains("Check whether it took effect"), "{answer:?}");
    database.run("SET GLOBAL read_only = 0").await;
    cloud.network().await;
    assert_eq!(cloud.list("network", "").await.len(), 2);
}

pub async fn a_crash_under_writes_loses_nothing_answered(engine: &mut Engine) {
    let database = engine.create("crash").await;
    let cloud = database.serve().await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/16").await;

    let (answered, done) = (RefCell::new(Vec::new()), Cell::new(false));
    let clients = (0..4).map(async |_| {
        while !done.get() {
            let answer = cloud.post("port", on(&network, json!({}))).await;
            match answer.status {
                201 => answered.borrow_mut().push(answer.body["port"].clone()),
                _ => assert_unavailable(answer),
            }
        }
    });
    let progress = async || {
        let goal = answered.borrow().len() + 20;
        eventually(async || answered.borrow().len() >= goal).await;
    };
    let outage = async {
        progress().await;
        engine.crash();
        assert_unavailable(cloud.post("network", json!({})).await);
        cloud.show("network", &network).await;
        engine.start().await;
        progress().await;
        done.set(true);
    };
    tokio::join!(join_all(clients), outage);

    let before = cloud.feed.model.borrow().clone();
    cloud.stop().await;
    let cloud = database.serve().await;
    assert_eq!(cloud.feed.model.borrow().changes_since(&before).count(), 0);
    let stored = cloud.list("port", "").await;
    assert!(answered.take().iter().all(|port| stored.iter().any(|other| id(other) == id(port))));
}
