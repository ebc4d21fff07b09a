//! The web page in real Chromium. The tests themselves are in `page/test`.

use std::path::Path;
use std::process::Command;

use deuteron_tests::{FreePort, Lab, deuteron_path, run};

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
fn ten_thousand_ports_are_grouped() {
    browse_a_lab("large.js", "--nodes 1");
}

#[test]
fn a_tenant_signs_in_and_sees_only_its_own() {
    let port = FreePort::take();
    run(browse("tenant.js").env("DEUTERON_URL", format!("http://127.0.0.1:{}", port.number))).succeeds();
}
