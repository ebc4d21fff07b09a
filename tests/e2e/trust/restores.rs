//! What a restore does not undo.

use std::fs;

use deuteron_tests::{Lab, run, wait_until};
use tempfile::TempDir;

use super::{agent, token, wait_for_authority};

#[test]
fn a_revocation_a_new_key_a_retired_authority_and_a_used_token_outlast_a_restore() {
    let (lab, folder) = (Lab::up("--nodes 2"), TempDir::new().unwrap());
    let (state, backup) = (lab.dir().join("server1"), lab.dir().join("backup").display().to_string());
    let db = |words: &str| lab.deuteron(&format!("db {words} --state-dir {}", state.display()));
    let second = token(&lab, "--host node1");
    db(&format!("backup {backup}")).succeeds();
    let restore = |flags: &str, phrases: &[&str]| {
        let said = db(&format!("restore {backup} {flags}")).succeeds();
        phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "{phrase:?} is not in:\n{said}"));
        said
    };
    let kept = ["revocation of node2", "later key of node1", "later authority"];

    lab.control("stop node1/agent");
    fs::write(lab.dir().join("node1/join-token"), &second).unwrap();
    lab.control("start node1/agent");
    wait_until("it has a new key", || lab.log("node1/agent.log").matches("joined the cloud").count() == 2);
    lab.deuteron("node revoke node2").succeeds();
    let marker = lab.api.network("vxlan", "10.0.0.0/24");
    restore("--replace", &kept[..2]);
    wait_until("it is loaded", || lab.api.list("network").iter().all(|it| it.id() != marker.id()));
    let mut thief = agent(&lab, "node1", &lab.api.url, "node1", folder.path());
    run(thief.env("DEUTERON_JOIN_TOKEN", &second)).fails_with(&["withdrawn"]);

    lab.deuteron("node authority rotate").succeeds();
    wait_for_authority(&lab, "1 of 1 nodes have moved");
    lab.deuteron("node authority retire").succeeds();
    wait_for_authority(&lab, "1 of 1 nodes trust the current");
    let shown = || ["node list", "node authority"].map(|words| lab.deuteron(words).succeeds());
    let before = shown();

    // The database is lost, and then the journal too.
    lab.control("kill server1");
    let lose_database = || {
        let files = ["", "-wal", "-shm"].map(|end| state.join(format!("deuteron.sqlite{end}")));
        files.iter().for_each(|file| drop(fs::remove_file(file)));
    };
    let (journal, hidden) = (state.join("node-journal.json"), state.join("hidden"));
    lose_database();
    assert!(!restore("", &kept).contains("NOT KNOWN"));
    let restore_blindly = || {
        lose_database();
        fs::rename(&journal, &hidden).unwrap();
        assert!(!restore("", &["NOT KNOWN"]).contains("Kept"));
        fs::rename(&hidden, &journal).unwrap();
    };
    restore_blindly();
    let accepted = db("accept");
    assert!(kept.iter().all(|phrase| accepted.stderr.contains(phrase)), "{}", accepted.stderr);
    accepted.succeeds();

    // A server that finds an older database puts back what it knows.
    restore_blindly();
    lab.control("start server1 --no-wait");
    wait_until("it is back", || lab.deuteron("node list").code == Some(0));
    wait_for_authority(&lab, "1 of 1 nodes trust the current");
    assert_eq!(shown(), before);
}
