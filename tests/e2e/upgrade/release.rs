//! The upgrade from the last release, by the steps in `CHANGELOG.md`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use deuteron_tests::cluster::{apis, holders};
use deuteron_tests::services::read_request;
use deuteron_tests::{
    Api, BareServer, Record, Value, deuteron, deuteron_path, json, run, wait_for, wait_until,
};
use reqwest::Method;
use tempfile::TempDir;

use super::cloud::{Checks, Cloud, NODES, SERVERS, node_holders};
use super::old_binary;
use super::snapshot::Snapshot;

/// Every `Record::KIND` in the source of the release.
const KINDS: &str = "
    node network subnet subnetpool port security_group security_group_rule address_group router floatingip
    address_scope neighbour appliance agent enrolment node_authority join_token quota rbac_policy flavor
    service_profile availability_zones auto_topology floating_name dhcp_choice gateway_choice gateway_load
    qos_policy bandwidth_limit_rule packet_rate_limit_rule dscp_marking_rule minimum_bandwidth_rule
    minimum_packet_rate_rule trunk port_forwarding firewall_group firewall_policy firewall_rule log
    loadbalancer listener pool member healthmonitor l7policy l7rule
    ikepolicy ipsecpolicy endpoint_group vpnservice ipsec_site_connection";

/// The release does not know this collection's records.
const DEFAULT_RULES: &str = "/v2.0/default-security-group-rules";

struct Upgrade<'a> {
    cloud: &'a Cloud,
    checks: &'a Checks,
    /// What each server must show.
    expected: [Snapshot; 2],
    /// One line for each stream of pings that lost some in a step.
    losses: Vec<String>,
}

#[test]
#[ignore = "make test-upgrade builds the release, and runs this"]
fn keeps_every_record_and_loses_no_ping() {
    let (cloud, checks) = Cloud::up(&old_binary());
    let (site, new, folder) = (&cloud.site, deuteron_path(), TempDir::new().unwrap());
    // Only the release can have put this port's events in the outbox.
    let departed = site.guest("departed", NODES[0], &cloud.back).port;
    site.control("unplug departed");
    site.settle();
    let unused_token = site.api.join_token(NODES[2]);
    let stored =
        || BTreeSet::from_iter(cloud.postgres.query("SELECT kind FROM records").lines().map(String::from));
    wait_for(stored, BTreeSet::from_iter(KINDS.split_whitespace().map(String::from)));

    let released = without_what_moves(Snapshot::read(&site.api, &checks.paths));
    let upgraded = as_the_changelog_says(released.clone());
    let (nodes, keys) = (site.deuteron("node list").succeeds(), node_keys(&cloud));
    let backup = folder.path().join("cloud.backup");
    cloud.db(&format!("backup {}", backup.display()));
    let expected = [upgraded.clone(), released];
    let mut upgrade = Upgrade { cloud: &cloud, checks: &checks, expected, losses: Vec::new() };
    let (servers, shares) = (apis(site), node_holders(site));
    println!("the nodes' servers: {shares:?}");
    let stop = |index: usize| {
        let other = &servers[1 - index];
        site.control(&format!("stop {}", SERVERS[index]));
        wait_for(|| Vec::from_iter(holders(other).into_values()), vec![other.url.clone(); NODES.len()]);
    };
    let start = |index: usize| {
        cloud.start(SERVERS[index], &new);
        wait_for(|| node_holders(site), shares);
    };

    upgrade.step("the first server", || {
        while_writing(&servers[1], || {
            stop(0);
            site.install(&new);
            start(0);
        })
    });
    assert_new_records_are_refused(&cloud, &servers[1]);
    // Not under the pings, because the release changes a node's bridges in any order.
    stop(0);
    checks.pings.iter().for_each(|ping| site.host(&ping.from).wait_to_reach(ping.to));
    upgrade.step("the first server, after the release took its nodes back", || {
        while_writing(&servers[1], || start(0))
    });
    upgrade.expected[1] = upgraded;
    upgrade.step("the second server", || {
        while_writing(&servers[0], || {
            stop(1);
            start(1);
        })
    });
    site.api.delete(&site.api.create_at(DEFAULT_RULES, "default_security_group_rule", default_rule()));
    assert_plug_is_reported(&cloud, &departed);
    let capture = || {
        let words = ["capture", cloud.web.port.id(), "--seconds", "1", "--json", "--url", &site.api.url];
        deuteron_tests::run(deuteron_tests::deuteron_at(&new).args(words))
    };
    capture().fails_with(&["a release that cannot capture"]);
    for node in NODES {
        upgrade.step(&format!("the agent of {node}"), || {
            site.control(&format!("stop {node}/agent"));
            cloud.start(&format!("{node}/agent"), &new);
        });
    }
    assert_eq!((site.deuteron("node list").succeeds(), node_keys(&cloud)), (nodes, keys.clone()));
    assert!(cloud.db("check").contains("No faults"));
    capture().succeeds();
    upgrade.step("a new key for a token of the release", || {
        let part = format!("{}/agent", NODES[2]);
        site.control(&format!("stop {part}"));
        fs::write(site.dir().join(NODES[2]).join("join-token"), &unused_token).unwrap();
        cloud.start(&part, &new);
        assert_ne!(node_keys(&cloud)[2], keys[2]);
    });

    upgrade.step("a restore of the old backup", || {
        let doomed = site.api.create("network", json!({}));
        cloud.db(&format!("restore {} --replace", backup.display()));
        wait_for(|| site.api.list("network").iter().any(|it| it.id() == doomed.id()), false);
    });
    upgrade.restore_into_sqlite(&backup);
    assert_eq!(upgrade.losses, [""; 0], "pings were lost");
}

fn without_what_moves(snapshot: Snapshot) -> Snapshot {
    ["heartbeat_timestamp", "started_at"]
        .into_iter()
        .fold(snapshot, Snapshot::without_agent_field)
        // The new servers store the OpenFlow number of each plugged port, which counts as a change to it.
        .without(("binding:vif_type", "ovs"), "revision_number")
        .without(("binding:vif_type", "ovs"), "updated_at")
}

/// The release's answers, with the changes that `CHANGELOG.md` lists.
fn as_the_changelog_says(released: Snapshot) -> Snapshot {
    released
        .with(("agent_type", "Open vSwitch agent"), "binary", "deuteron-openvswitch-agent")
        .with(("agent_type", "DHCP agent"), "binary", "deuteron-dhcp-agent")
        .with(("agent_type", "L3 agent"), "binary", "deuteron-l3-agent")
        .with(("agent_type", "Metadata agent"), "binary", "deuteron-metadata-agent")
        .with(("device_owner", "network:floatingip"), "status", "N/A")
}

/// Keeps writing through `api` during `step`. Every request must succeed.
fn while_writing(api: &Api, step: impl FnOnce()) {
    let (running, ended) = mpsc::channel::<()>();
    let write = move || {
        while ended.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            let network = api.network("vxlan", "10.99.0.0/24");
            let port = api.create("port", json!({"network_id": network.id(), "security_groups": []}));
            api.update(&port, json!({"name": "written"}));
            assert_eq!(api.show(&port)["name"], "written");
            api.delete(&port);
            api.delete(&network);
        }
    };
    thread::scope(|scope| {
        scope.spawn(write);
        step();
        drop(running);
    });
}

fn default_rule() -> Value {
    json!({"direction": "ingress", "protocol": "tcp"})
}

/// The first server must store nothing that would stop the release's server.
fn assert_new_records_are_refused(Cloud { site, .. }: &Cloud, released: &Api) {
    let reason = "runs an older version";
    let rule = json!({"default_security_group_rule": default_rule()});
    let refusal = site.api.expect(409, Method::POST, DEFAULT_RULES, Some(rule)).to_string();
    assert!(refusal.contains(reason), "{refusal}");
    let rotation = site.deuteron("node authority rotate");
    assert!(rotation.code != Some(0) && rotation.stderr.contains(reason), "{}", rotation.stderr);
    released.delete(&site.api.create("network", json!({})));
}

fn node_keys(cloud: &Cloud) -> [Vec<u8>; 3] {
    NODES.map(|node| fs::read(cloud.site.dir().join(node).join("keys/node.pem")).unwrap())
}

impl Upgrade<'_> {
    /// Takes a step under traffic. Afterwards everything must work, read back, and take a change.
    fn step(&mut self, name: &str, step: impl FnOnce()) {
        println!("{name}");
        let (cloud, site) = (self.cloud, &self.cloud.site);
        let pings = Vec::from_iter(self.checks.pings.iter().map(|it| site.host(&it.from).start_pings(it.to)));
        step();
        site.settle();
        self.checks.assert_working(cloud);
        let servers = apis(site);
        for (api, expected) in servers.iter().zip(&self.expected) {
            assert_reads_back(api, self.checks, expected);
        }
        for (ping, count) in self.checks.pings.iter().zip(pings.into_iter().map(|it| it.finish())) {
            if !count.lost.is_empty() {
                self.losses.push(format!("{name}, {}: {count:?}", ping.what));
            }
            println!("  {}: {} of {} pings lost", ping.what, count.lost.len(), count.sent);
        }
        // Not under the pings: the userspace datapath may drop a tunnelled packet whenever a link of its host changes.
        self.boot_and_remove_guests(&servers[0], &servers[1]);
        self.boot_and_remove_guests(&servers[1], &servers[0]);
    }

    fn restore_into_sqlite(&self, backup: &Path) {
        let url = format!("sqlite:///{}", backup.with_file_name("restored.sqlite").display());
        let mut restore = deuteron();
        restore.args(["db", "restore", "--database", &url]).arg(backup);
        run(restore.arg("--state-dir").arg(backup.parent().unwrap())).succeeds();
        let [server] = BareServer::start_with([url], &self.cloud.server_config_files());
        // This server has no nodes.
        assert_reads_back(&server.api, self.checks, &self.expected[0].clone().without_agent_field("alive"));
    }

    /// Each port is created through one server, and changed and deleted through the other.
    fn boot_and_remove_guests(&self, api: &Api, other: &Api) {
        let Cloud { site, back, client, .. } = self.cloud;
        for node in NODES {
            let port = api.port(back, json!({"security_groups": client.port["security_groups"]}));
            site.boot("newcomer", node, &port).wait_to_reach(client.ip());
            other.update(&port, json!({"name": "renamed"}));
            let port_now = api.show(&port);
            assert_eq!([port_now.text("name"), port_now.text("status")], ["renamed", "ACTIVE"]);
            site.control("unplug newcomer");
            other.delete(&port);
        }
        site.settle();
    }
}

#[track_caller]
fn assert_reads_back(api: &Api, checks: &Checks, expected: &Snapshot) {
    wait_for(|| expected.differences(&Snapshot::read(api, &checks.paths)), [""; 0]);
}

/// Plays Nova until the outbox has delivered that event.
fn assert_plug_is_reported(cloud: &Cloud, port: &Record) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, cloud.nova.number)).unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut has_come = false;
    wait_until("the outbox is delivered", || {
        while let Ok((mut stream, _)) = listener.accept() {
            let mut body: Value = read_request(&stream).split_once("\r\n\r\n").unwrap().1.parse().unwrap();
            for event in body["events"].as_array_mut().unwrap() {
                has_come |= event["name"] == "network-vif-plugged" && event["tag"] == port.id();
                event["code"] = 200.into();
            }
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
        has_come
    });
}
