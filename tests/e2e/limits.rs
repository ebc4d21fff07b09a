//! A guest that asks too much of its node is held back, and its neighbours are not.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use deuteron_tests::{Lab, json, wait_for, wait_until};

const LIMIT: u32 = 40;

/// The zones that have the limit, and how many of them are full.
fn zones(lab: &Lab) -> (BTreeSet<u16>, usize) {
    let text = lab.exec("node1", "ovs-appctl dpctl/ct-get-limits");
    let limited = |line: &str| -> Option<u16> {
        line.strip_prefix("zone=")?.split_once(&format!(",limit={LIMIT},"))?.0.parse().ok()
    };
    (
        text.lines().filter_map(limited).collect(),
        text.lines().filter(|line| line.ends_with(&format!("count={LIMIT}"))).count(),
    )
}

#[test]
fn a_port_fills_only_its_own_share_of_conntrack() {
    let lab = Lab::up_with("--nodes 1", &format!("[deuteron]\nconntrack_per_port = {LIMIT}"));
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let open = lab.api.port(&network, json!({"port_security_enabled": false, "security_groups": []}));
    let target = lab.boot("target", "node1", &open);
    let [greedy, modest] =
        ["greedy", "modest"].map(|name| lab.boot(name, "node1", &lab.api.port(&network, json!({}))));
    wait_for(|| zones(&lab).0.len(), 12);
    let limited = zones(&lab).0;
    assert!(!limited.contains(&0));

    lab.control("kill node1/ovs");
    lab.control("start node1/ovs");
    wait_for(|| zones(&lab).0, limited);
    wait_until("the flows are back", || greedy.delivers(target.ip(), &target));
    let socket = greedy.udp((Ipv4Addr::UNSPECIFIED, 0));
    wait_until("the greedy guest's zone is full, and no fuller", || {
        (1000..1100).for_each(|port| drop(socket.send_to(b"new", (target.ip(), port))));
        zones(&lab).1 == 1
    });
    wait_until("its neighbour still gets through", || modest.delivers(target.ip(), &target));

    // A port leaves no limits behind, even if the agent missed its going.
    lab.control("stop node1/agent");
    lab.api.update(&greedy.port, json!({"binding:host_id": ""}));
    lab.control("start node1/agent");
    wait_for(|| zones(&lab).0.len(), 8);
}

#[test]
fn a_flood_of_the_service_namespace_is_metered_for_its_port_alone() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let [greedy, modest] = ["greedy", "modest"].map(|name| lab.guest(name, "node1", &network));
    let dropping = || {
        let stats = lab.ovs_ofctl("node1", "meter-stats br-int");
        stats.lines().filter(|line| line.starts_with("0: ") && !line.contains("packet_count:0 ")).count()
    };
    let socket = greedy.services_v4().dns_socket();
    assert_eq!(dropping(), 0);
    wait_until("the flood is metered", || {
        (0..50_000).for_each(|_| drop(socket.send(b"no query")));
        dropping() > 0
    });
    wait_for(|| modest.services_v4().dns_by_udp("example.test.", "AXFR"), "Refused");
    assert_eq!(dropping(), 1);
}
