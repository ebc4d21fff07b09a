//! What writers on different members of a Galera cluster once left behind.

use deuteron_server::backup;
use deuteron_server::{Config, DatabaseUrl, Server};
use deuteron_topology::Mac;
use serde_json::{Value, json};

use super::engine::Engine;
use crate::harness::*;

const BASE_MAC: Mac = Mac([2, 0, 0, 0x4f, 0, 0]);

fn replace(record: &Value, from: impl std::fmt::Display, to: impl std::fmt::Display) -> String {
    format!("UPDATE records SET body = REPLACE(body, '{from}', '{to}') WHERE id = '{}'", id(record))
}

pub async fn partial_commits_are_repaired(engine: &Engine) {
    let database = engine.create("mended").await;
    let url: DatabaseUrl = database.url().parse().unwrap();
    let cloud = database.serve().await;
    let (inside, twin, lost) = (cloud.network().await, cloud.network().await, cloud.network().await);
    let outside = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&inside, "10.0.0.0/24").await;
    cloud.subnet(&outside, "203.0.113.0/24").await;
    let orphan = cloud.subnet(&lost, "10.1.0.0/24").await;
    let (group, bystander) =
        (cloud.create("security_group", json!({})).await, cloud.port(&inside, json!({})).await);
    let owner = cloud.port(&inside, json!({"device_owner": "network:other"})).await;
    let guest = cloud.port(&inside, json!({"security_groups": [id(&group)]})).await;
    let floating = async || cloud.create("floatingip", json!({"floating_network_id": id(&outside)})).await;
    let floatings = [floating().await, floating().await];
    let own_port = cloud.list("port", &format!("device_id={}", id(&floatings[1]))).await.remove(0);
    let bystander = cloud.show("port", &bystander).await;
    cloud.stop().await;
    assert_eq!(backup::repair(&url, BASE_MAC, |_| {}).await.unwrap().0, [""; 0]);

    let [first, second] = floatings.each_ref().map(|it| it["floating_ip_address"].to_string());
    let segment = |network: &Value| format!("\"id\":{}}}", network["provider:segmentation_id"]);
    for damage in [
        replace(&guest, addresses(&guest)[0], addresses(&owner)[0]),
        replace(&guest, &guest["mac_address"], &owner["mac_address"]),
        replace(&floatings[1], &second, &first),
        replace(&own_port, &second, &first),
        replace(&twin, segment(&twin), segment(&inside)),
        format!("DELETE FROM records WHERE id IN ('{}', '{}')", id(&lost), id(&group)),
        "INSERT INTO changes (revision, touched) SELECT revision + 2, '[]' FROM head".into(),
        "INSERT INTO eras SELECT era, revision FROM head".into(),
        "INSERT INTO outbox (destination, place, body) VALUES ('nova', 0, '')".into(),
    ] {
        database.run(damage).await;
    }
    let refusal = Server::open(Config::new(url.clone())).await.err().expect("the database opened");
    assert!(refusal.to_string().contains("db check"), "{refusal}");
    let found = backup::check(&url, BASE_MAC, |_| {}).await.unwrap();
    assert_eq!((found.unloadable.len(), found.stray_rows.len()), (3, 3), "{found:?}");

    let (steps, after) = backup::repair(&url, BASE_MAC, |_| {}).await.unwrap();
    assert_eq!((&steps, after.faults().count()), (&found.repairs, 0), "{after:?}");
    let cloud = database.serve().await;
    assert_eq!(cloud.show("port", &bystander).await, bystander);
    assert_eq!(addresses(&cloud.show("port", &owner).await), addresses(&owner));
    let repaired = cloud.show("port", &guest).await;
    assert_eq!((addresses(&repaired), &repaired["security_groups"]), (addresses(&guest), &json!([])));
    assert!(repaired["mac_address"].as_str().unwrap().starts_with("02:00:00:4f:"), "{repaired}");
    for floating in &floatings {
        let port = cloud.list("port", &format!("device_id={}", id(floating))).await.remove(0);
        assert_eq!(cloud.show("floatingip", floating).await["floating_ip_address"], addresses(&port)[0]);
    }
    assert_eq!(cloud.show("network", &twin).await["provider:network_type"], twin["provider:network_type"]);
    cloud.get(&format!("subnets/{}", id(&orphan))).await.expect(404);
    for _ in 0..3 {
        cloud.network().await;
    }

    // A server that is running loads the outcome.
    let doomed = cloud.network().await;
    let port = cloud.port(&doomed, json!({})).await;
    database.run(format!("DELETE FROM records WHERE id = '{}'", id(&doomed))).await;
    backup::repair(&url, BASE_MAC, |_| {}).await.unwrap();
    eventually(async || cloud.get(&format!("ports/{}", id(&port))).await.status == 404).await;
}
