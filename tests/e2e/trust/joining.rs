//! Tokens, and revocation.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use deuteron_tests::{Api, Lab, Postgres, Running, json, run, wait_for, wait_until};
use tempfile::TempDir;

use super::{agent, inside, token, wait_for_log};

#[test]
fn a_token_admits_only_whom_it_was_made_for_and_is_written_nowhere() {
    let (lab, folder) = (Lab::up("--nodes 1"), TempDir::new().unwrap());
    assert!(lab.exec("node1", "ovs-vsctl get-controller br-int").starts_with("ssl:"));
    lab.control("stop node1/agent");
    let join = |host: &str, token: &str| {
        let mut command = agent(&lab, "node1", &lab.api.url, host, &folder.path().join(host));
        command.env("DEUTERON_JOIN_TOKEN", token);
        command
    };
    let (brief, used, open) = (token(&lab, "--ttl 1s"), lab.log("node1/join-token"), token(&lab, ""));
    let (pin, secret) = open.trim().rsplit_once('-').unwrap();
    let zeros = "0".repeat(64);
    run(&mut join("new", &open[..100])).fails_with(&["DEUTERON_JOIN_TOKEN", "whole line"]);
    run(&mut join("new", &format!("{pin}-{zeros}"))).fails_with(&["unknown"]);
    run(&mut join("new", &format!("deuteron1-{zeros}-{secret}"))).fails_with(&["another cloud's"]);
    run(&mut join("new", &used)).fails_with(&["for another host"]);
    run(&mut join("node1", &used)).fails_with(&["has been used"]);
    run(&mut join("node1", &open)).fails_with(&["has joined before"]);
    wait_until("it expires", || run(&mut join("node1", &brief)).stderr.contains("expired"));
    lab.deuteron("node token --ttl 31d").fails_with(&["30 days"]);
    lab.deuteron("node revoke nobody").fails_with(&["No node is named"]);
    for host in ["second", "third"] {
        Running::start(&mut join(host, &open), &folder.path().join("log")).wait_to_say("joined the cloud");
    }
    assert_eq!(lab.deuteron("node list").succeeds().matches("joined").count(), 3);
    let member = deuteron_lab::plain_http().build().unwrap();
    let member = member.post(format!("{}/deuteron/v1/join-tokens", lab.api.url)).header("x-roles", "member");
    assert_eq!(member.json(&json!({"seconds": 60})).send().unwrap().status(), 403);

    let database = ["server1/deuteron.sqlite", "server1/deuteron.sqlite-wal"];
    for file in database.iter().chain(&["node1/keys/node.pem", "node1/join-token"]) {
        assert_eq!(lab.dir().join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    let read = |file| String::from_utf8_lossy(&fs::read(lab.dir().join(file)).unwrap()).into_owned();
    let shown = read("server1/server.log") + &read("node1/agent.log");
    let shown = shown + &lab.deuteron("topology export --format json").succeeds();
    let stored = database.map(read).concat();
    assert!(stored.contains("PRIVATE KEY") && !shown.contains("PRIVATE KEY"));
    for secret in [secret, used.rsplit_once('-').unwrap().1] {
        assert!(!stored.contains(secret) && !shown.contains(secret));
    }
}

#[test]
fn a_revoked_node_is_out_on_every_server_until_it_gets_a_token_of_its_own() {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 2 --servers 2 --database {}", postgres.url()));
    let process = lab.log("server1/server.process");
    let command_line = fs::read(format!("/proc/{}/cmdline", process.split(' ').next().unwrap())).unwrap();
    assert!(!String::from_utf8_lossy(&command_line).contains("postgresql"));
    let connected = |server: &deuteron_lab::Server, node: &str| {
        let api = Api::new(server.url());
        let switches = api.get("/deuteron/v1/switches")["switches"].take();
        let switches = switches.as_array().unwrap().iter();
        let agents = api.get(&format!("/v2.0/agents?host={node}&alive=true"))["agents"].take();
        (switches.filter(|it| it["node"] == node && it["connected"] == true).count(), agents != json!([]))
    };
    let open = token(&lab, "");

    lab.deuteron("node revoke node2").succeeds();
    wait_for_log(&lab, "node2/agent.log", "node2 is revoked");
    for server in lab.parts.servers() {
        wait_for_log(&lab, &format!("{}/server.log", server.name), "node port: node2 is revoked");
        wait_for(|| connected(server, "node2"), (0, false));
        assert_eq!(connected(server, "node1"), (3, true));
    }
    lab.control("stop node2/agent");
    let folder = TempDir::new().unwrap();
    let mut disguised = agent(&lab, "node2", &lab.api.url, "other", folder.path());
    run(disguised.env("DEUTERON_JOIN_TOKEN", open)).fails_with(&["withdrawn"]);

    fs::write(lab.dir().join("node2/join-token"), token(&lab, "--host node2")).unwrap();
    lab.control("start node2/agent");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.guest("a", "node1", &network).wait_to_reach(lab.guest("b", "node2", &network).ip());
}

#[test]
fn a_server_and_an_agent_on_one_machine_need_no_token_until_the_server_says_so() {
    let (lab, folder) = (Lab::up("--nodes 1"), TempDir::new().unwrap());
    let folder = folder.path();
    lab.control("stop node1/agent");
    // As a switch that has never known another cloud.
    lab.exec("node1", "ovs-vsctl remove open_vswitch . external_ids deuteron-database");
    let serve = || {
        let mut command = inside(&lab, "node1");
        command.args(["serve", "--state-dir"]).arg(folder);
        command
    };
    run(serve().arg("--listen=0.0.0.0:9696")).fails_with(&["would be an admin", "auth_strategy = noauth"]);
    let mut server = Running::start(&mut serve(), &folder.join("server.log"));
    server.wait_to_say("the API is at");
    let mut plain = agent(&lab, "node1", "http://127.0.0.1:9696", "node1", &folder.join("none"));
    let mut plain = Running::start(&mut plain, &folder.join("agent.log"));
    plain.wait_to_say("connect br-int to tcp:127.0.0.1:6653");
    wait_for(|| run(inside(&lab, "node1").args(["ofctl", "diff", "node1"])).code, Some(0));

    drop(server);
    let mut strict = serve();
    strict.arg("--listen=0.0.0.0:9696").env("OS_DEFAULT__AUTH_STRATEGY", "noauth");
    strict.env("OS_DEUTERON__PLAIN_NODE_NETWORKS", "");
    let mut strict = Running::start(&mut strict, &folder.join("server.log"));
    strict.wait_to_say("it has no TLS");
    plain.wait_to_say("it wants a certificate");

    drop(plain);
    let flows = lab.flows("node1");
    let mut joining = agent(&lab, "node1", "http://127.0.0.1:9696", "node1", &folder.join("keys"));
    joining.env("DEUTERON_JOIN_TOKEN", run(inside(&lab, "node1").args(["node", "token"])).succeeds());
    let mut joining = Running::start(&mut joining, &folder.join("agent.log"));
    joining.wait_to_say("connect br-int to ssl:127.0.0.1:6653");
    assert_eq!(lab.flows("node1"), flows);
    wait_for(|| run(inside(&lab, "node1").args(["ofctl", "diff", "node1"])).code, Some(0));
}
