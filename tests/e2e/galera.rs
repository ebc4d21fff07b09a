//! Servers that write to different members of a Galera cluster.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use deuteron_tests::databases::Galera;
use deuteron_tests::{BareServer, deuteron, json, run, wait_until};
use reqwest::Method;
use tempfile::TempDir;

const FIRST_STARTS: usize = 5;
const CLIENTS: usize = 6;
const PORTS_EACH: usize = 100;

#[test]
fn writers_on_different_members_take_turns() {
    let galera = Galera::install();
    let start = |name: &str| BareServer::start(galera.members.each_ref().map(|member| member.url(name)));
    for round in 0..FIRST_STARTS {
        let name = format!("first{round}");
        galera.members[0].create(&name);
        assert!(start(&name).iter().all(|server| server.write() == 201));
    }
    let servers = start("deuteron");
    nothing_is_lost_refused_stale_or_given_twice(&galera, &servers);
    a_restore_gets_its_turn(&galera, &servers);
    a_member_that_is_cut_off_serves_nothing(&galera, &servers);
    a_frozen_writer_loses_its_turn(&galera, &servers);
    run(deuteron().args(["db", "check", "--database", &galera.members[1].url("deuteron")])).succeeds();
}

fn nothing_is_lost_refused_stale_or_given_twice(galera: &Galera, servers: &[BareServer; 3]) {
    let network = servers[0].api.network("vxlan", "10.0.0.0/16");
    let client = |number: usize| {
        let write_and_read = |_| {
            let port = servers[number % 3].api.port(&network, json!({}));
            servers[(number + 1) % 3].api.show(&port)
        };
        (0..PORTS_EACH).map(write_and_read).collect::<Vec<_>>()
    };
    let ports: Vec<_> = scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || client(number))).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let addresses: BTreeSet<_> = ports.iter().map(|port| port["fixed_ips"].to_string()).collect();
    assert_eq!(addresses.len(), CLIENTS * PORTS_EACH);
    for member in &galera.members {
        let stored = member.query("SET wsrep_sync_wait = 1; SELECT id FROM deuteron.records");
        assert!(ports.iter().all(|port| stored.contains(port.id())), "a write was lost");
    }
}

/// It has enough rows to ask for a longer turn.
fn a_restore_gets_its_turn(galera: &Galera, servers: &[BareServer; 3]) {
    let (folder, url) = (TempDir::new().unwrap(), galera.members[2].url("deuteron"));
    let db = |words: &[&str]| {
        run(deuteron().current_dir(&folder).arg("db").args(words).args(["--database", &url])).succeeds()
    };
    db(&["backup", "backup"]);
    let doomed = servers[0].api.create("network", json!({}));
    while_writing(&servers[0], || db(&["restore", "backup", "--replace"]));
    for server in servers {
        assert_eq!(server.api.request(Method::GET, &doomed.path(), None).0, 404);
    }
}

fn a_member_that_is_cut_off_serves_nothing(galera: &Galera, servers: &[BareServer; 3]) {
    let network = servers[0].api.create("network", json!({}));
    galera.cut_off_during(0, || {
        servers[1].api.update(&network, json!({"name": "new"}));
        assert_eq!(servers[0].api.request(Method::GET, &network.path(), None).0, 503);
        assert_eq!(servers[0].write(), 503);
        assert_eq!(servers.each_ref().map(BareServer::is_ready), [false, true, true]);
    });
    wait_until("it is ready", || servers[0].is_ready());
    assert_eq!(servers[0].api.show(&network).text("name"), "new");
}

fn a_frozen_writer_loses_its_turn(galera: &Galera, [frozen, other, _]: &[BareServer; 3]) {
    let queue = "SET wsrep_sync_wait = 1; SELECT COUNT(*) FROM deuteron.turns WHERE token <> 0";
    while_writing(frozen, || {
        wait_until("it is frozen in its turn", || {
            frozen.daemon.thaw();
            frozen.api.get("/healthz");
            frozen.daemon.freeze();
            galera.members[1].query(queue) == "1"
        });
        let network = other.api.create("network", json!({}));
        frozen.daemon.thaw();
        frozen.api.show(&network);
    });
    let ids =
        |server: &BareServer| Vec::from_iter(server.api.list("network").iter().map(|it| it.id().to_owned()));
    assert_eq!(ids(frozen), ids(other));
}

fn while_writing<T>(server: &BareServer, work: impl FnOnce() -> T) {
    let is_over = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert!([201, 503].contains(&server.write()));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        outcome.map(drop).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}
