//! Losing the database, or its disk, costs no flow and no answered write.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use deuteron_tests::databases::MariaDb;
use deuteron_tests::{BareServer, Lab, Postgres, Running, Value, deuteron, json, run, wait_for, wait_until};
use nix::unistd::{User, chown};
use reqwest::Method;
use tempfile::TempDir;

use crate::isolation::project;
use crate::support::doctor_finds;

#[test]
fn an_empty_or_older_database_leaves_the_switches_alone_until_it_is_restored_or_accepted() {
    let lab = Lab::up_with("--nodes 2", "[agent]\nreport_interval = 1");
    let state = lab.dir().join("server1");
    let db = |words: &str| lab.deuteron(&format!("db {words} --state-dir {}", state.display()));
    let files = ["", "-wal"].map(|end| state.join(format!("deuteron.sqlite{end}")));
    let old_copy = files.each_ref().map(|file| fs::read(file).unwrap());
    let (_, [a, b]) = project(&lab, "red", "vxlan");
    lab.settle();
    let (flows, backup) = (lab.all_flows(), lab.dir().join("backup").display().to_string());
    let saved: Value = serde_json::from_str(&db(&format!("backup {backup} --json")).succeeds()).unwrap();
    assert!(db(&format!("check {backup}")).succeeds().contains("No faults"));

    let wait_for_marks = |least: &Value| {
        for node in ["node1", "node2"] {
            wait_until("the node has the mark", || {
                let mark = lab.exec(node, "ovs-vsctl get open . external_ids:deuteron-database");
                mark.trim().trim_matches('"').split_once('/').unwrap().1.parse::<i64>().unwrap()
                    >= least.as_i64().unwrap()
            });
        }
    };
    let start_on = |contents: &[Vec<u8>; 2]| {
        // An empty database lacks the nodes' authority too, so they do not get as far as their marks.
        let is_empty = contents[0].is_empty();
        let advice = if is_empty { "deuteron db restore" } else { "deuteron db accept" };
        let refusals = |log: &str| lab.log(log).matches(advice).count();
        for part in ["server1", "node1/agent"] {
            lab.control(&format!("kill {part}"));
        }
        fs::remove_file(state.join("deuteron.sqlite-shm")).unwrap();
        files.iter().zip(contents).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
        let logs = ["node1/agent.log", "node2/agent.log"].map(|log| (log, refusals(log)));
        lab.control("start node1/agent");
        // This waits for the nodes to be programmed.
        let _starting =
            Running::start(lab.command().args(["lab", "start", "server1"]), &lab.dir().join("start.log"));
        wait_until("both agents are refused", || logs.iter().all(|&(log, before)| refusals(log) > before));
        wait_until("the switch has found the server", || match is_empty {
            true => lab.log("server1/server.log").contains("turned away a connection"),
            false => {
                lab.exec("node1", "ovs-vsctl --bare --columns=is_connected list controller").contains("true")
            }
        });
        a.exchange_tcp(&b, b.ip());
        assert_eq!(lab.all_flows(), flows);
    };

    wait_for_marks(&saved["revision"]);
    start_on(&Default::default());
    let restored: Value = serde_json::from_str(&db(&format!("restore {backup} --json")).succeeds()).unwrap();
    wait_for_marks(&restored["revision"]);
    lab.settle();
    assert_eq!(lab.all_flows(), flows);
    assert_eq!(lab.api.show(&a.port).text("status"), "ACTIVE");
    db(&format!("restore {backup}")).fails_with(&["--replace"]);

    start_on(&old_copy);
    let create = || lab.api.request(Method::POST, "/v2.0/networks", Some(json!({"network": {}})));
    let readiness = || lab.api.request(Method::GET, "/readyz", None);
    let (status, refusal) = create();
    assert!(status == 503 && refusal.to_string().contains("deuteron db accept"), "{refusal}");
    assert_eq!((readiness().0, &readiness().1["database_is_current"]), (503, &json!(false)));
    assert!(doctor_finds(&lab, "stale-database") && !doctor_finds(&lab, "dead-agent"));
    db("accept").succeeds();
    assert_eq!(create().0, 201);
    wait_for(|| readiness().0, 200);
    a.wait_to_lose(b.ip());
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(folder: PathBuf) -> Self {
        fs::create_dir_all(&folder).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"]).arg(&folder)).succeeds();
        chown(&folder, Some(User::from_name("nobody").unwrap().unwrap().uid), None).unwrap();
        Self(folder)
    }

    /// Leaves room for a few writes, so that the disk fills in the middle of one.
    fn fill(&self) {
        let mut ballast = File::create(self.0.join("ballast")).unwrap();
        let error = io::copy(&mut io::Read::take(io::repeat(1), 32 << 20), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - 150_000).unwrap();
    }

    fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(run(Command::new("umount").arg("--lazy").arg(&self.0)));
    }
}

#[test]
fn a_full_disk_under_sqlite() {
    let folder = TempDir::new().unwrap();
    let disk = SmallDisk::mount(folder.path().join("disk"));
    let url = format!("sqlite:///{}/deuteron.sqlite", disk.0.display());
    nothing_answered_is_lost_and_writes_return_with_the_space(&disk, &url, "disk is full");
}

#[test]
fn a_full_disk_under_postgresql() {
    let (postgres, folder) = (Postgres::install(), TempDir::new_in("/tmp").unwrap());
    let disk = SmallDisk::mount(folder.path().into());
    postgres.query(&format!("CREATE TABLESPACE small LOCATION '{}'", disk.0.display()));
    postgres.query("ALTER ROLE tester SET default_tablespace = small");
    nothing_answered_is_lost_and_writes_return_with_the_space(&disk, &postgres.url(), "No space left");
}

#[test]
fn a_full_disk_under_mariadb() {
    let mariadb = MariaDb::install();
    let disk = SmallDisk::mount(mariadb.data().join("deuteron"));
    nothing_answered_is_lost_and_writes_return_with_the_space(&disk, &mariadb.url("deuteron"), "is full");
}

fn nothing_answered_is_lost_and_writes_return_with_the_space(disk: &SmallDisk, url: &str, complaint: &str) {
    let http = deuteron_lab::plain_http().build().unwrap();
    let listed = |server: &BareServer| {
        server.api.list("network").iter().map(|network| network.id().to_owned()).collect::<BTreeSet<_>>()
    };
    let write_until_full = |server: &BareServer, answered: &mut BTreeSet<String>| {
        disk.fill();
        let (mut refusals, network) = (0, json!({"network": {"description": "d".repeat(255)}}));
        while refusals < 5 {
            let response =
                http.post(format!("{}/v2.0/networks", server.api.url)).json(&network).send().unwrap();
            if response.status() == 201 {
                answered.insert(response.json::<Value>().unwrap()["network"]["id"].as_str().unwrap().into());
            } else {
                assert_eq!(response.status(), 503);
                assert!(response.headers().contains_key("retry-after"));
                refusals += 1;
            }
        }
    };

    let ([mut server], mut answered) = (BareServer::start([url.into()]), BTreeSet::new());
    write_until_full(&server, &mut answered);
    assert!(server.daemon.log().contains(complaint));
    assert!(!server.is_ready() && !answered.is_empty());
    assert_eq!(listed(&server), answered);
    disk.free();
    // A balancer sends no write until then.
    wait_until("it is ready", || server.is_ready());
    answered.insert(server.api.create("network", json!({})).id().into());

    write_until_full(&server, &mut answered);
    drop(server);
    disk.free();
    let [server] = BareServer::start([url.into()]);
    wait_for(|| listed(&server), answered);
    run(deuteron().args(["db", "check", "--database", url])).succeeds();
}
