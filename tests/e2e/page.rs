//! The web page in real Chromium. The tests themselves are in `page/test`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use deuteron_tests::cluster::{apis, holder_of};
use deuteron_tests::{FreePort, Lab, Postgres, deuteron_path, json, run, wait_for};

use crate::chaos::backend::Backend;
use crate::chaos::relay::Relay;
use crate::real_keystone::KeystoneCloud;

fn browse(file: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../page/test").join(file));
    node.env("DEUTERON_BIN", deuteron_path());
    node
}

fn browse_a_lab(file: &str, arguments: &str) {
    let lab = Lab::up(arguments);
    run(browse(file).env("DEUTERON_LAB", lab.dir()).env("DEUTERON_URL", &lab.api.url)).succeeds();
}

#[test]
fn an_operator_explores_a_small_cloud() {
    browse_a_lab("operator.js", "--nodes 3 --compute-only 1");
}

#[test]
fn services_are_drawn_traced_found_and_exported() {
    browse_a_lab("services.js", "--nodes 3 --compute-only 1");
}

#[test]
fn health_follows_faults_in_time() {
    browse_a_lab("health.js", "--nodes 3 --compute-only 1");
}

#[test]
fn a_frozen_server_does_not_hold_up_the_health_of_another() {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 2 --servers 2 --database {}", postgres.url()));
    let port = lab.api.port(&lab.api.network("vxlan", "10.0.0.0/24"), json!({"binding:host_id": "nowhere"}));
    let apis = apis(&lab);
    let holder = holder_of("node1", &apis);
    let health = || apis[1 - holder].get("/deuteron/v1/health")["findings"].take();
    let mentions =
        || health().as_array().unwrap().iter().filter(|finding| finding["record"] == port.id()).count();
    wait_for(mentions, 1);
    lab.control(&format!("freeze server{}", holder + 1));
    let started = Instant::now();
    assert_eq!(mentions(), 1);
    assert!(started.elapsed() < Duration::from_secs(4), "{:?}", started.elapsed());
    assert!(health().to_string().contains("gives no answer in time"));
}

#[test]
fn a_hung_database_is_named_by_a_page_that_stays_live() {
    let backend = Backend::Single(Postgres::install());
    let relay = Relay::to(&backend);
    let lab = Lab::up(&format!("--nodes 2 --servers 2 --database {}", relay.url));
    let apis = apis(&lab);
    let other = 1 - holder_of("node1", &apis);
    relay.set_shut(other, true);
    run(browse("database.js").env("DEUTERON_URL", &apis[other].url)).succeeds();
}

#[test]
fn ten_thousand_ports_are_grouped() {
    browse_a_lab("large.js", "--nodes 1");
}

#[test]
fn a_tenant_signs_in_and_sees_only_its_own() {
    let port = FreePort::take();
    run(browse("tenant.js").env("DEUTERON_URL", format!("http://127.0.0.1:{}", port.number))).succeeds();
}

#[test]
fn users_sign_in_and_out_under_a_real_keystone() {
    let cloud = KeystoneCloud::start();
    run(browse("keystone.js").env("DEUTERON_URL", &cloud.url).env("OS_AUTH_URL", &cloud.auth_url)).succeeds();
    let log = cloud.log();
    // Every password ends alike, and every token starts alike.
    assert!(log.contains("/sign-in") && !log.contains("-secret") && !log.contains("gAAAA"));
}
