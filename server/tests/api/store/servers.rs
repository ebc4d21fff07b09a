//! Several servers on one database.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;

use super::engine::{Engine, Product};
use crate::harness::*;

pub async fn each_sees_every_write_and_none_gives_an_address_twice(engine: &Engine) {
    let url = engine.create("several").await.url();
    // They start at once, on a database with no tables.
    let servers = join_all([1, 2, 3].map(|port| {
        let url = &url;
        Cloud::configured(move |config| {
            config.database = url.parse().unwrap();
            config.openflow.set_port(port);
        })
    }))
    .await;
    let network = servers[0].network().await;
    for round in 0..20 {
        let name = json!({"name": round.to_string()});
        servers[round % 3].update("network", &network, name.clone()).await;
        assert_has(&servers[(round + 1) % 3].show("network", &network).await, name);
    }
    servers[1].subnet(&network, "10.0.0.0/27").await;
    let requests = (0..45).map(|index| servers[index % 3].post("port", on(&network, json!({}))));
    let made: Vec<_> = join_all(requests).await.into_iter().filter(|answer| answer.status == 201).collect();
    let given: BTreeSet<_> = made.iter().flat_map(|answer| addresses(&answer.body["port"])).collect();
    assert_eq!((made.len(), given.len()), (29, 29));
}

pub async fn a_read_passes_a_write_that_waits_for_the_head(engine: &Engine) {
    let database = engine.create("passing").await;
    let _peer = database.serve().await;
    let cloud = Cloud::configured(|config| {
        config.database = database.url().parse().unwrap();
        config.openflow.set_port(1);
    })
    .await;
    let network = cloud.network().await;
    let (mut holder, mut watcher) = (database.connect().await.unwrap(), database.connect().await.unwrap());
    holder.run("BEGIN; SELECT revision FROM head FOR UPDATE").await;
    let waiters = match engine.product {
        Product::Postgres => {
            "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = 'passing' AND wait_event_type = 'Lock'"
        }
        _ => {
            "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE '%FOR UPDATE' AND db = 'passing'"
        }
    };
    let read_and_release = async {
        eventually(async || watcher.numbers(waiters).await == [1]).await;
        cloud.show("network", &network).await;
        holder.run("ROLLBACK").await;
    };
    // A read that queued behind this write would end only when the write had given up.
    tokio::join!(cloud.network(), read_and_release);
}
