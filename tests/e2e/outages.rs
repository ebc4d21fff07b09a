//! One part stalls, lies or returns late, and the rest carries on.

use std::time::{Duration, Instant};

use deuteron_tests::cluster::{apis, holder_of};
use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Api, Lab, Link, Postgres, Record, json, run, wait_for, wait_until};
use reqwest::Method;

use crate::isolation::project;
use crate::port_status::plug;

fn is_alive(api: &Api, host: &str) -> bool {
    let agents = Vec::from_iter(api.list("agent").into_iter().filter(|agent| agent["host"] == host));
    assert!(!agents.is_empty(), "{host} has no agent");
    agents.iter().all(|agent| agent["alive"] == true)
}

/// Returns their ids.
pub fn bind_many(lab: &Lab, network: &Record, node: &str, count: usize) -> Vec<String> {
    let ports = vec![json!({"network_id": network.id(), "binding:host_id": node}); count];
    let (status, made) = lab.api.request(Method::POST, "/v2.0/ports", Some(json!({"ports": ports})));
    assert_eq!(status, 201, "{made}");
    made["ports"].as_array().unwrap().iter().map(|port| port["id"].as_str().unwrap().into()).collect()
}

fn server_kilobytes(lab: &Lab) -> u64 {
    let process = lab.log("server1/server.process");
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.split(' ').next().unwrap()));
    status.unwrap().split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Field case F4.
#[test]
fn a_switch_that_stops_reading_for_a_minute_holds_up_no_other_and_catches_up() {
    let lab = Lab::up("--nodes 2 --compute-only 2");
    let (network, [a, b]) = project(&lab, "red", "vxlan");
    let mut ports = Vec::new();
    let mut churn = || {
        for old in std::mem::replace(&mut ports, bind_many(&lab, &network, "node2", 40)) {
            assert_eq!(lab.api.request(Method::DELETE, &format!("/v2.0/ports/{old}"), None).0, 204);
        }
        for (is_up, status) in [(false, "DOWN"), (true, "ACTIVE")] {
            lab.api.update(&a.port, json!({"admin_state_up": is_up}));
            lab.api.wait_for_status(&a.port, status);
        }
        wait_until("node1 is current", || lab.deuteron("ofctl diff node1").code == Some(0));
    };
    (0..3).for_each(|_| churn());
    let (before, start) = (server_kilobytes(&lab), Instant::now());
    lab.control("freeze node2/vswitchd");
    while start.elapsed() < Duration::from_secs(60) {
        churn();
    }
    let after = server_kilobytes(&lab);
    assert!(after < before * 3 / 2, "the server grew from {before} to {after} kB");
    lab.control("start node2/vswitchd");
    lab.settle();
    a.wait_to_reach(b.ip());
}

/// Field case F6.
#[test]
fn guests_keep_their_traffic_when_their_agent_falls_silent() {
    let lab = Lab::up_with("--nodes 2", "[DEFAULT]\nagent_down_time = 5\n[agent]\nreport_interval = 0.5");
    let (_, [a, b]) = project(&lab, "red", "vxlan");
    lab.settle();
    let flows = lab.all_flows();
    let pings = a.ping_during(b.ip(), || {
        lab.control("freeze node1/agent");
        wait_for(|| is_alive(&lab.api, "node1"), false);
        lab.settle();
    });
    pings.assert_none_lost();
    assert_eq!((lab.api.show(&a.port).text("status"), lab.all_flows()), ("ACTIVE", flows));
}

/// Field case F8.
#[test]
fn a_jump_of_a_servers_clock_moves_no_lease_and_kills_no_agent() {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 2 --compute-only 2 --servers 2 --database {}", postgres.url()));
    let (apis, offset) = (apis(&lab), lab.dir().join("offset"));
    let set_clock = |hours: i64| {
        std::fs::write(offset.with_extension("new"), format!("{hours:+}h\n")).unwrap();
        std::fs::rename(offset.with_extension("new"), &offset).unwrap();
    };
    set_clock(0);
    lab.control("stop server2");
    let mut start = lab.command();
    start.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_TIMESTAMP_FILE", &offset);
    // Setting a machine's clock leaves its monotonic one alone.
    start.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    run(start.args(["lab", "start", "server2"])).succeeds();

    let beats = || postgres.query("SELECT min(beat) FROM servers").trim().parse::<u64>().unwrap();
    // Twice as long as it takes to be called dead.
    let let_beats_pass = || {
        let goal = beats() + 12;
        wait_until("both servers have beaten", || {
            assert!(apis.iter().all(|api| is_alive(api, "node1") && is_alive(api, "node2")));
            beats() >= goal
        });
    };
    let_beats_pass();
    holder_of("node1", &apis);
    let leases = || postgres.query("SELECT node, server, epoch FROM leases ORDER BY node");
    let before = leases();
    assert_eq!(before.lines().count(), 2);
    for hours in [1, 0, -1] {
        set_clock(hours);
        let skew = || {
            let [right, wrong] = [0, 1].map(|index| apis[index].create("network", json!({})));
            let (right, wrong) = (right.text("created_at"), wrong.text("created_at"));
            let seconds = format!("extract(epoch FROM timestamptz '{wrong}' - timestamptz '{right}')");
            postgres.query(&format!("SELECT round({seconds} / 3600)")).trim().parse::<i64>().unwrap()
        };
        wait_for(skew, hours);
        let_beats_pass();
        assert_eq!(leases(), before, "at {hours:+} h");
    }
}

/// Field case F9.
#[test]
fn a_node_that_returns_draws_no_traffic_of_a_guest_that_was_moved_away() {
    let lab = Lab::up("--nodes 2");
    let projects = ["vxlan", "vlan"].map(|kind| {
        let (network, [ghost, far]) = project(&lab, kind, kind);
        (kind, ghost, far, lab.guest(&format!("{kind}-near"), "node1", &network))
    });
    lab.control("kill node1");
    let mut new_homes = projects.each_ref().map(|(kind, ghost, ..)| {
        lab.api.update(&ghost.port, json!({"binding:host_id": "node2"}));
        let home = plug(&lab, "node2", &format!("new-{kind}"), ghost.port.id());
        lab.api.wait_for_status(&ghost.port, "ACTIVE");
        // As any guest that boots, which is how a physical network learns its place.
        home.send(&frame::marked(ghost.station(), Station::EVERYONE, "booted"));
        home
    });
    let mut old_homes = projects.each_ref().map(|(_, ghost, ..)| ghost.eth0());
    lab.control("start node1");
    lab.settle();

    for (((_, ghost, far, near), new), old) in projects.iter().zip(&mut new_homes).zip(&mut old_homes) {
        near.wait_to_reach(far.ip());
        let mut listeners = [far.eth0(), near.eth0()];
        old.send(&frame::marked(ghost.station(), Station::EVERYONE, "ghost"));
        for sender in [far, near] {
            sender.eth0().send(&frame::marked(sender.station(), ghost.station(), &sender.name));
            Link::assert_delivered(&sender.name, &mut [&mut *new], &mut [&mut *old]);
        }
        assert_eq!(listeners.each_mut().map(|link| link.count("ghost")), [0, 0]);
        let port = lab.api.show(&ghost.port);
        assert_eq!((port.text("status"), port.text("binding:host_id")), ("ACTIVE", "node2"));
    }
}
