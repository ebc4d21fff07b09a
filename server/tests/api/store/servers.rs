//! Several servers on one database.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;

use super::engine::Engine;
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
