//! Who may be a node, with real switches. `docs/operators/trust.md` says what these show.

mod certificates;
mod joining;
mod refusals;
mod restores;
mod rotation;
mod switch_user;
mod tunnels;

use std::path::Path;
use std::process::Command;

use deuteron_tests::{Lab, deuteron_path, wait_until};

/// `deuteron`, inside a node.
fn inside(lab: &Lab, node: &str) -> Command {
    let mut command = lab.parts.namespace(node).command_sharing_mounts(deuteron_path());
    command.env("OS_DEUTERON__SERVICE_NAMESPACE", lab.parts.service_namespace(node).name());
    command
}

/// An agent of the test's own for a node's switch, with `host` as its name and `keys` as its folder.
fn agent(lab: &Lab, node: &str, server: &str, host: &str, keys: &Path) -> Command {
    let mut command = inside(lab, node);
    command.args(["agent", "--server", server, "--host", host, "--state-dir"]).arg(keys);
    command.arg(format!("--ovsdb=unix:{}", lab.dir().join(node).join("db.sock").display()));
    command
}

fn token(lab: &Lab, flags: &str) -> String {
    lab.deuteron(&format!("node token {flags}")).succeeds()
}

#[track_caller]
fn wait_for_log(lab: &Lab, log: &str, words: &str) {
    wait_until(&format!("{log} says {words:?}"), || lab.log(log).contains(words));
}

#[track_caller]
fn wait_for_authority(lab: &Lab, words: &str) {
    wait_until(words, || lab.deuteron("node authority").succeeds().contains(words));
}
