//! Forwarding outlives the server and the agents, and returns by itself after the switch's faults.

use std::time::Instant;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Guest, Lab, Repeater, json, wait_for, wait_until};

use crate::isolation::project;

fn talking_guests(network_type: &str) -> (Lab, Guest, Guest) {
    let lab = Lab::up("--nodes 2");
    let (_, [a, b]) = project(&lab, "red", network_type);
    lab.settle();
    a.ping(b.ip());
    (lab, a, b)
}

/// Asserts that every flow was there at `moment`. A flow that is written again starts its age anew.
#[track_caller]
pub fn assert_no_flow_written_since(lab: &Lab, moment: Instant) {
    for node in lab.parts.nodes() {
        for bridge in node.bridges() {
            let least = moment.elapsed().as_secs_f64();
            let flows = lab.ovs_ofctl(&node.name, &format!("dump-flows {bridge}"));
            assert!(flows.contains("duration="), "{bridge} of {} has no flows", node.name);
            for flow in flows.lines() {
                let Some((_, rest)) = flow.split_once("duration=") else { continue };
                let age: f64 = rest.split_once('s').unwrap().0.parse().unwrap();
                assert!(age >= least, "written again on {bridge} of {}: {flow}", node.name);
            }
        }
    }
}

/// Boots a guest and removes it, which needs both the server and the node's agent to be at work.
fn boot_and_remove_a_guest(lab: &Lab, node: &str) {
    lab.guest("witness", node, &lab.api.network("local", "10.9.0.0/24"));
    lab.control("unplug witness");
    lab.settle();
    wait_until("the witness's connections are flushed", || !lab.is_flushing(node));
}

fn restart_disturbs_nothing(part: &str, network_type: &str) {
    let (lab, a, b) = talking_guests(network_type);
    let (flows, port) = (lab.all_flows(), lab.api.show(&a.port));
    let start = Instant::now();
    let pings = a.ping_during(b.ip(), || {
        lab.control(&format!("kill {part}"));
        a.exchange_tcp(&b, b.ip());
        lab.control(&format!("start {part}"));
        lab.settle();
        assert_eq!(lab.all_flows(), flows);
    });
    pings.assert_none_lost();
    // Only now: the userspace datapath may drop a tunnelled packet whenever any link of its host changes.
    boot_and_remove_a_guest(&lab, "node1");
    wait_for(|| lab.all_flows(), flows);
    assert_no_flow_written_since(&lab, start);
    let now = lab.api.show(&a.port);
    assert_eq!((now.text("status"), &now["revision_number"]), ("ACTIVE", &port["revision_number"]));
}

#[test]
fn killing_the_server_loses_no_packet_and_changes_no_flow() {
    restart_disturbs_nothing("server1", "vxlan");
}

#[test]
fn killing_an_agent_loses_no_packet_and_changes_no_flow() {
    restart_disturbs_nothing("node1/agent", "vxlan");
}

#[test]
fn killing_an_agent_loses_no_packet_on_a_vlan() {
    restart_disturbs_nothing("node1/agent", "vlan");
}

/// Packets may be lost: while its database is away, `ovs-vswitchd` does not run its bridges.
/// Field case F3.
#[test]
fn a_restart_of_ovsdb_alone_changes_no_flow() {
    let (lab, a, b) = talking_guests("vxlan");
    let (flows, start) = (lab.all_flows(), Instant::now());
    lab.control("kill node1/ovsdb");
    lab.control("start node1/ovsdb");
    a.wait_to_reach(b.ip());
    boot_and_remove_a_guest(&lab, "node1");
    wait_for(|| lab.all_flows(), flows);
    assert_no_flow_written_since(&lab, start);
}

/// Field case F2.
#[test]
fn a_server_that_starts_on_many_records_removes_nothing() {
    let (lab, ..) = talking_guests("vxlan");
    let network = lab.api.list("network").remove(0);
    lab.api.subnet(&network, "10.1.0.0/16", json!({}));
    crate::outages::bind_many(&lab, &network, "node2", 500);
    lab.settle();
    let (flows, start) = (lab.all_flows(), Instant::now());
    lab.control("kill server1");
    lab.control("start server1");
    assert_eq!(lab.all_flows(), flows);
    assert_no_flow_written_since(&lab, start);
}

/// Field case F2.
#[test]
fn a_server_that_has_not_heard_from_an_agent_leaves_its_node_alone() {
    let (lab, a, b) = talking_guests("vxlan");
    let start = Instant::now();
    let pings = a.ping_during(b.ip(), || {
        for step in ["kill node1/agent", "kill server1", "start server1"] {
            lab.control(step);
        }
        a.exchange_tcp(&b, b.ip());
        lab.control("start node1/agent");
    });
    pings.assert_none_lost();
    assert_no_flow_written_since(&lab, start);
}

#[test]
fn traffic_returns_after_the_switch_or_the_node_restarts() {
    let (lab, a, b) = talking_guests("vxlan");
    for (ending, part) in [("kill", "node1/vswitchd"), ("stop", "node1/ovs"), ("kill", "node2")] {
        lab.control(&format!("{ending} {part}"));
        if part == "node2" {
            a.wait_to_lose(b.ip());
        }
        lab.control(&format!("start {part}"));
        a.wait_to_reach(b.ip());
        a.exchange_tcp(&b, b.ip());
    }
}

#[test]
fn a_change_made_while_the_switch_is_down_arrives() {
    let (lab, a, b) = talking_guests("vxlan");
    lab.control("kill node1/ovs");
    let network = lab.api.list("network").remove(0);
    let late = lab.boot("late", "node2", &lab.api.in_project("red").port(&network, json!({})));
    lab.control("start node1/ovs");
    a.wait_to_reach(late.ip());
    a.wait_to_reach(b.ip());
}

/// Field case F3.
#[test]
fn a_deleted_tunnel_bridge_returns() {
    let (lab, a, b) = talking_guests("vxlan");
    lab.exec("node1", "ovs-vsctl del-br br-tun");
    a.wait_to_reach(b.ip());
    lab.settle();
    a.exchange_tcp(&b, b.ip());
}

/// Field case F3.
#[test]
fn guests_that_swap_ofports_in_a_restart_never_get_each_others_flows() {
    let lab = Lab::up("--nodes 2");
    let projects = ["red", "blue"].map(|name| (name, project(&lab, name, "vxlan").1));
    lab.settle();
    let [red, blue] = projects.each_ref().map(|(_, guests)| format!("tap{:.11}", guests[0].port.id()));
    let ofport =
        |tap: &str| lab.exec("node1", &format!("ovs-vsctl get interface {tap} ofport")).trim().to_owned();
    let (red_before, blue_before) = (ofport(&red), ofport(&blue));

    let mut listeners = projects.each_ref().map(|(_, guests)| guests.each_ref().map(|guest| guest.eth0()));
    let mut senders = Vec::new();
    for (name, [one, two]) in &projects {
        senders.push((one.eth0(), frame::marked(one.station(), two.station(), name)));
        senders.push((two.eth0(), frame::marked(two.station(), Station::EVERYONE, name)));
    }
    let traffic = Repeater::start(move |_| senders.iter().for_each(|(link, frame)| link.send(frame)));

    // With the agent away, the server's last report of the ofports is wrong when the switch returns.
    lab.control("kill node1/agent");
    lab.control("kill node1/vswitchd");
    let swap = format!(
        "set interface {red} ofport_request={blue_before} -- set interface {blue} ofport_request={red_before}"
    );
    lab.exec("node1", &format!("ovs-vsctl --no-wait {swap}"));
    lab.control("start node1/vswitchd");
    wait_for(|| (ofport(&red), ofport(&blue)), (blue_before, red_before));
    wait_for(
        || lab.exec("node1", "ovs-vsctl --bare --columns=is_connected list controller").contains("true"),
        true,
    );
    traffic.let_run();
    lab.control("start node1/agent");

    for (_, [one, two]) in &projects {
        one.wait_to_reach(two.ip());
    }
    traffic.finish();
    for (links, [own, other]) in listeners.iter_mut().zip([["red", "blue"], ["blue", "red"]]) {
        for link in links {
            link.expect_mark(own);
            assert_eq!(link.count(other), 0, "{own} heard {other}");
        }
    }
}
