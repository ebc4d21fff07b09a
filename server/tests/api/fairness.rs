//! One project's writes, however long or faulty, hold up no other's, and all writes keep one order.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use deuteron_server::resource::{Registry, Result};
use deuteron_topology::{Id, Meta, Network, Port};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

/// Keeps the writes of records named `held` in a callback that never looks at the model.
#[derive(Default)]
struct Gate {
    is_open: AtomicBool,
    arrivals: AtomicUsize,
}

impl Gate {
    fn pass(&self, meta: &Meta) -> Result<()> {
        if meta.name == "held" {
            self.arrivals.fetch_add(1, SeqCst);
            while !self.is_open.load(SeqCst) {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Gives the answer to `held`, and how often it ran.
    async fn hold(&self, held: impl Future<Output = Answer>, meanwhile: impl Future) -> (Answer, usize) {
        self.is_open.store(false, SeqCst);
        self.arrivals.store(0, SeqCst);
        let others = async {
            eventually(async || self.arrivals.load(SeqCst) > 0).await;
            tokio::time::timeout(Duration::from_secs(30), meanwhile).await.expect("the others are held too");
            self.is_open.store(true, SeqCst);
        };
        (tokio::join!(held, others).0, self.arrivals.load(SeqCst))
    }
}

async fn with_plugin(plugin: impl FnOnce(&mut Registry)) -> Cloud {
    Cloud::start_in(TempDir::new().unwrap(), |_| {}, plugin).await
}

async fn gated() -> (Cloud, Arc<Gate>) {
    let gate = Arc::<Gate>::default();
    let (of_ports, of_networks) = (gate.clone(), gate.clone());
    let cloud = with_plugin(|registry| {
        registry.extend::<Port>().created(move |_, port| of_ports.pass(&port.meta));
        registry.extend::<Network>().deleted(move |_, network| of_networks.pass(&network.meta));
    });
    (cloud.await, gate)
}

async fn shared_network(cloud: &Cloud) -> Value {
    let network = cloud.create("network", json!({"shared": true})).await;
    cloud.subnet(&network, "10.0.0.0/16").await;
    network
}

#[tokio::test]
async fn a_callback_that_spins_holds_up_nobody_and_its_write_lands_after_theirs() {
    let (cloud, gate) = gated().await;
    let (slow, quiet) = (cloud.member_of("slow"), cloud.member_of("quiet"));
    let (network, doomed) = (slow.network().await, quiet.network().await);
    let others = async {
        quiet.delete("network", &doomed).await.expect(204);
        for client in [&quiet, &slow, &*cloud] {
            client.port(&client.network().await, json!({})).await;
        }
        assert_eq!(cloud.list("port", "name=held").await.len(), 0);
    };
    let (answer, runs) = gate.hold(slow.post("port", on(&network, json!({"name": "held"}))), others).await;
    assert_eq!((answer.status, runs), (201, 1));
    let cloud = cloud.restart().await;
    assert_eq!((cloud.list("port", "").await.len(), cloud.list("network", "").await.len()), (4, 4));
}

#[tokio::test]
async fn a_long_write_runs_again_if_another_changed_what_it_read() {
    let (cloud, gate) = gated().await;
    let (slow, quiet) = (cloud.member_of("slow"), cloud.member_of("quiet"));
    let network = shared_network(&cloud).await;
    let held = || slow.post("port", on(&network, json!({"name": "held"})));
    let (answer, runs) = gate.hold(held(), quiet.port(&network, json!({}))).await;
    assert_eq!((addresses(&answer.expect(201)["port"]), runs), (vec!["10.0.0.3"], 2));

    cloud.send("PUT", "quotas/slow", json!({"quota": {"port": 2}})).await.expect(200);
    let own = slow.network().await;
    gate.hold(held(), slow.port(&own, json!({}))).await.0.refused(409, "OverQuota");

    let empty = quiet.create("network", json!({"name": "held"})).await;
    let deletion = gate.hold(quiet.delete("network", &empty), cloud.port(&empty, json!({})));
    deletion.await.0.refused(409, "NetworkInUse");
}

#[tokio::test]
async fn an_admins_long_write_lands_though_others_never_stop_changing_what_it_reads() {
    let cloud = with_plugin(|registry| {
        registry.extend::<Port>().created(|_, port| {
            let started = Instant::now();
            while port.meta.name == "long" && started.elapsed() < Duration::from_millis(300) {}
            Ok(())
        });
    });
    let cloud = cloud.await;
    let (network, busy) = (shared_network(&cloud).await, cloud.member_of("busy"));
    let rival = async {
        loop {
            busy.port(&network, json!({})).await;
        }
    };
    tokio::select! {
        _ = cloud.port(&network, json!({"name": "long"})) => {}
        () = rival => {}
    }
}

#[tokio::test]
async fn a_write_past_its_budget_is_refused_with_nothing_stored() {
    let cloud = with_plugin(|registry| {
        registry.extend::<Network>().created(|tx, network| {
            let absent = Id::<Port>::random();
            while network.meta.name.contains("endless") {
                tx.remove(absent);
            }
            Ok(())
        });
    });
    let cloud = cloud.await;
    let member = cloud.member_of("p");
    cloud
        .unchanged_by(member.post("network", json!({"name": "endless"})))
        .await
        .refused(413, "RequestTooCostly");
    member.network().await;
}
