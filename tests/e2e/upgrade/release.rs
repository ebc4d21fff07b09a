//! The upgrade from the last release, by the steps in `CHANGELOG.md`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use deuteron_tests::cluster::apis;
use deuteron_tests::services::read_request;
use deuteron_tests::{
    Api, BareServer, Record, Value, deuteron, deuteron_path, json, run, wait_for, wait_until,
};
use tempfile::TempDir;

use super::cloud::{Checks, Cloud, NODES, ON_A_VLAN, SERVERS};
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

const FIRST_SERVER: &str = "the first server";
/// The one loss that `CHANGELOG.md` announces. In that step VLAN tagging moves from the physical bridge to
/// br-int, and OpenFlow cannot change two bridges at once.
const MAX_LOST_TO_RETAGGING: usize = 50;

struct Upgrade<'a> {
    cloud: &'a Cloud,
    checks: &'a Checks,
    /// What the new servers must show.
    expected: Snapshot,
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

    let expected = as_the_changelog_says(Snapshot::read(&site.api, &checks.paths));
    let (nodes, keys) = (site.deuteron("node list").succeeds(), node_keys(&cloud));
    let backup = folder.path().join("cloud.backup");
    cloud.db(&format!("backup {}", backup.display()));
    let mut upgrade = Upgrade { cloud: &cloud, checks: &checks, expected, losses: Vec::new() };

    upgrade.step(FIRST_SERVER, || {
        SERVERS.iter().for_each(|server| site.control(&format!("stop {server}")));
        site.install(&new);
        cloud.start(SERVERS[0], &new);
    });
    upgrade.step("the second server", || cloud.start(SERVERS[1], &new));
    assert_plug_is_reported(&cloud, &departed);
    for node in NODES {
        upgrade.step(&format!("the agent of {node}"), || {
            site.control(&format!("stop {node}/agent"));
            cloud.start(&format!("{node}/agent"), &new);
        });
    }
    assert_eq!((site.deuteron("node list").succeeds(), node_keys(&cloud)), (nodes, keys.clone()));
    assert!(cloud.db("check").contains("No faults"));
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

/// The release's answers, with the changes that `CHANGELOG.md` lists and without what moves by itself.
fn as_the_changelog_says(released: Snapshot) -> Snapshot {
    let moving = ["heartbeat_timestamp", "started_at"];
    moving
        .into_iter()
        .fold(released, Snapshot::without_agent_field)
        .with(("agent_type", "Open vSwitch agent"), "binary", "deuteron-openvswitch-agent")
        .with(("agent_type", "DHCP agent"), "binary", "deuteron-dhcp-agent")
        .with(("agent_type", "L3 agent"), "binary", "deuteron-l3-agent")
        .with(("agent_type", "Metadata agent"), "binary", "deuteron-metadata-agent")
        .with(("device_owner", "network:floatingip"), "status", "N/A")
        // The servers store the OpenFlow number of each plugged port, which counts as a change to it.
        .without(("binding:vif_type", "ovs"), "revision_number")
        .without(("binding:vif_type", "ovs"), "updated_at")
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
        let is_running = |server| !site.parts.pids(site.parts.part(server).unwrap()).is_empty();
        let servers = apis(site).into_iter().zip(SERVERS).filter(|&(_, server)| is_running(server));
        let servers = Vec::from_iter(servers.map(|(api, _)| api));
        servers.iter().for_each(|api| assert_reads_back(api, self.checks, &self.expected));
        for (ping, count) in self.checks.pings.iter().zip(pings.into_iter().map(|it| it.finish())) {
            let allowed =
                if (name, ping.what) == (FIRST_SERVER, ON_A_VLAN) { MAX_LOST_TO_RETAGGING } else { 0 };
            if count.lost.len() > allowed {
                self.losses.push(format!("{name}, {}: {count:?}", ping.what));
            }
            println!("  {}: {} of {} pings lost", ping.what, count.lost.len(), count.sent);
        }
        // Not under the pings: the userspace datapath may drop a tunnelled packet whenever a link of its host changes.
        self.boot_and_remove_guests(servers.last().unwrap());
    }

    fn restore_into_sqlite(&self, backup: &Path) {
        let url = format!("sqlite:///{}", backup.with_file_name("restored.sqlite").display());
        let mut restore = deuteron();
        restore.args(["db", "restore", "--database", &url]).arg(backup);
        run(restore.arg("--state-dir").arg(backup.parent().unwrap())).succeeds();
        let [server] = BareServer::start_with([url], &self.cloud.server_config_files());
        // This server has no nodes.
        assert_reads_back(&server.api, self.checks, &self.expected.clone().without_agent_field("alive"));
    }

    fn boot_and_remove_guests(&self, api: &Api) {
        let Cloud { site, back, client, .. } = self.cloud;
        for node in NODES {
            let port = api.port(back, json!({"security_groups": client.port["security_groups"]}));
            site.boot("newcomer", node, &port).wait_to_reach(client.ip());
            site.control("unplug newcomer");
            api.delete(&port);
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
