//! The outbox, as Nova's events go through it.

use deuteron_server::outbox::OutboxConfig;
use serde_json::{Value, json};

use super::assert_unavailable;
use super::engine::{Database, Engine};
use super::relay::{Fault, Relay};
use crate::harness::*;
use crate::nova::mock::{Nova, event};
use crate::nova::of_a_server;

const ROOMY: u64 = 1 << 20;
const DROPPED: &str = "SELECT dropped FROM outbox_totals WHERE destination = 'nova'";

async fn serve(database: &Database, nova: &Nova, size: u64) -> Cloud {
    Cloud::configured(|config| {
        config.database = database.url().parse().unwrap();
        config.outbox = OutboxConfig { nova: Some(nova.named()), notifications: None, size };
    })
    .await
}

async fn ports(cloud: &Cloud, count: usize) -> Vec<Value> {
    let network = cloud.network().await;
    let ports: Vec<_> = (0..count).map(|_| on(&network, of_a_server())).collect();
    cloud.send("POST", "ports", json!({"ports": ports})).await.expect(201)["ports"]
        .as_array()
        .unwrap()
        .clone()
}

async fn number(database: &Database, sql: &'static str) -> usize {
    database.connect().await.unwrap().numbers(sql).await[0] as usize
}

async fn waiting(database: &Database) -> usize {
    number(database, "SELECT COUNT(*) FROM outbox").await
}

pub async fn messages_are_stored_with_their_change_or_not_at_all(engine: &Engine) {
    let (database, mut nova) = (engine.create("outbox").await, Nova::away());
    let cloud = serve(&database, &nova, ROOMY).await;
    let ports = ports(&cloud, 2).await;
    // Each makes the commit fail: the first after its messages, the second at them.
    for (obstacle, removal) in [
        (
            "INSERT INTO changes (revision, touched) SELECT revision + 1, '[]' FROM head",
            "DELETE FROM changes",
        ),
        (
            "INSERT INTO outbox (destination, place, body) VALUES ('nova', 0, '')",
            "DELETE FROM outbox WHERE body = ''",
        ),
    ] {
        database.run(obstacle).await;
        cloud.unchanged_by(async { assert_unavailable(cloud.delete("port", &ports[0]).await) }).await;
        database.run(removal).await;
        assert_eq!(waiting(&database).await, 0);
    }
    for port in ports.iter().rev() {
        cloud.delete("port", port).await.expect(204);
    }
    cloud.stop().await;

    nova.listen();
    let _cloud = serve(&database, &nova, ROOMY).await;
    nova.hears(&[event("vif-deleted", &ports[1]), event("vif-deleted", &ports[0])]).await;
    eventually(async || waiting(&database).await == 0).await;
}

pub async fn a_full_outbox_drops_the_oldest(engine: &Engine) {
    const SIZE: usize = 1_000;
    let (database, mut nova) = (engine.create("brimming").await, Nova::away());
    let (cloud, mut events) = (serve(&database, &nova, SIZE as u64).await, Vec::new());
    for port in ports(&cloud, 20).await {
        cloud.delete("port", &port).await.expect(204);
        events.push(event("vif-deleted", &port));
    }
    let dropped = events.len() - SIZE / events[0].to_string().len();
    eventually(async || number(&database, DROPPED).await == dropped).await;
    cloud.stop().await;
    let kept = &events[dropped..];
    let bytes: usize = kept.iter().map(|event| event.to_string().len()).sum();
    assert!((SIZE * 3 / 4..=SIZE).contains(&bytes), "{bytes} bytes wait");

    nova.listen();
    let _cloud = serve(&database, &nova, SIZE as u64).await;
    nova.hears(kept).await;
}

pub async fn one_projects_flood_neither_delays_nor_pushes_out_anothers_messages(engine: &Engine) {
    const KEPT: usize = 120;
    let (database, mut nova) = (engine.create("flooded").await, Nova::away());
    let cloud = serve(&database, &nova, ROOMY).await;
    let (quiet, flooding) = (cloud.member_of("quiet"), ports(&cloud, 150).await);
    let network = quiet.network().await;
    let own = [quiet.port(&network, of_a_server()).await, quiet.port(&network, of_a_server()).await];
    let events = own.each_ref().map(|port| event("vif-deleted", port));
    cloud.delete("port", &own[0]).await.expect(204);
    // Each port gains an address.
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    cloud.create("subnet", subnet_on(&json!({"id": flooding[0]["network_id"]}), "fd00::/64", slaac)).await;
    cloud.delete("port", &own[1]).await.expect(204);
    cloud.stop().await;

    let size = KEPT * event("changed", &flooding[0]).to_string().len() + 2 * events[0].to_string().len();
    let _cloud = serve(&database, &nova, size as u64).await;
    eventually(async || number(&database, DROPPED).await == flooding.len() - KEPT).await;
    nova.listen();
    eventually(async || nova.desk().events.len() == KEPT + 2).await;
    let first_batch = nova.desk().events[..100].to_vec();
    assert_eq!(Vec::from_iter(first_batch.into_iter().filter(|event| events.contains(event))), events);
}

pub async fn a_commit_in_doubt_sends_its_message_only_if_it_landed(engine: &Engine) {
    let (relay, nova) = (Relay::to(&engine.create("doubtful_message").await), Nova::start());
    let cloud = serve(&relay.database, &nova, ROOMY).await;
    let ports = ports(&cloud, 2).await;
    relay.plan(Some(Fault::LoseCommit));
    assert_unavailable(cloud.delete("port", &ports[0]).await);
    relay.plan(Some(Fault::LoseAnswerAndStayAway));
    assert_unavailable(cloud.delete("port", &ports[1]).await);
    relay.plan(None);
    nova.hears(&[event("vif-deleted", &ports[1])]).await;
}
