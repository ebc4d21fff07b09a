//! Drops that come from the switches, and not from any record.

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Lab, json, run, wait_until};

use super::{delivered, dropped, fixed_by_advice, guest};
use crate::openstack_client::run_script;

#[test]
fn a_flow_changed_by_hand_changes_the_verdict() {
    let lab = Lab::up_with("--nodes 2", "[deuteron]\ndrift_grace_seconds = 3600");
    let network = lab.api.network("vxlan", "10.1.0.0/24");
    let closed = lab.api.create("security_group", json!({}));
    let a = guest(&lab, "a", "node1", &network, json!({"security_groups": [closed.id()]}));
    let b = guest(&lab, "b", "node2", &network, json!({}));
    a.ping(b.ip());

    let changes = [
        (
            "node2",
            "add-flow br-int table=70,priority=999,icmp,actions=drop",
            "foreign_flow",
            "priority=999,icmp",
        ),
        ("node2", "del-flows br-tun table=1", "missing_flow", "br-tun on node2 lacks a flow of network"),
        ("node1", "mod-flows br-int table=27,actions=drop", "foreign_flow", "table=27"),
    ];
    for (node, change, cause, phrase) in changes {
        lab.ovs_ofctl(node, change);
        a.wait_to_lose(b.ip());
        fixed_by_advice(&lab, "a b", cause, &[phrase]);
        a.wait_to_reach(b.ip());
    }
    lab.deuteron("ofctl add-flow node1 br-int table=10,priority=999,arp,actions=drop").succeeds();
    // A command goes to the server that was named, though the environment names none.
    let named =
        run(lab.command().env_remove("DEUTERON_URL").args(["trace", "a", "b", "--url", &lab.api.url]))
            .exits(1);
    let command = named.lines().find(|line| line.contains("clear-overrides")).unwrap();
    assert!(command.contains(&format!("--url='{}", lab.api.url)), "{command}");
    dropped(&lab, "a b", "foreign_flow", &["override", "gets no answer"]);
    run_script(&lab, command).succeeds();
    lab.deuteron("trace a b").succeeds();

    // A flow that does no harm is named, and not blamed.
    lab.ovs_ofctl("node2", "add-flow br-int table=5,priority=999,actions=note:01");
    dropped(&lab, "b a", "no_ingress_rule", &["DRIFT"]);
    lab.ovs_ofctl("node1", "add-flow br-int table=21,priority=999,icmp,actions=goto_table:27");
    b.wait_to_reach(a.ip());
    delivered(&lab, "b a", &["table=21", "With the flows that are wanted it would be dropped"]);
    lab.ovs_ofctl("node2", "add-flow br-int table=30,priority=999,actions=normal");
    lab.deuteron("trace b a").fails_with(&["br-int on node2", "cannot follow"]);
}

#[test]
fn gateways_and_uplinks_that_die() {
    let site = Site::up();
    let network = site.inside("vxlan", "10.1.0.0/24");
    let a = guest(&site, "a", "node3", &network, json!({}));
    site.settle();
    let active = site.exit_of(&a);
    let standby = if active == "node1" { "node2" } else { "node1" };
    guest(&site, "b", &active, &network, json!({}));
    let out = format!("a {INTERNET}");
    delivered(&site, &out, &[&format!("{active} takes it out as the gateway")]);

    site.control(&format!("kill {active}/ovs"));
    a.wait_to_reach(INTERNET);
    delivered(&site, &out, &[&format!("{standby} takes it out"), &format!("BFD finds {active} not ready")]);
    dropped(&site, "a b", "no_path", &[&format!("the tunnel from node3 to {active} dead")]);
    site.deuteron("trace b a").fails_with(&[&active, "cannot be read"]);

    site.exec(standby, "ovs-vsctl del-port br-ex eth1; ip link set br-ex down");
    dropped(&site, &out, "no_path", &["no working port to the provider network"]);
    site.control(&format!("kill {standby}/ovs"));
    let live = "ovs-vsctl --bare --columns=name find interface name!=echo-up bfd_status:forwarding=true";
    wait_until("BFD notices", || site.exec("node3", live).trim().is_empty());
    dropped(&site, &out, "no_live_gateway", &["node1", "node2"]);
}
