//! Causes each fault that `doctor` knows, sees it named, and fixes it.

use deuteron_tests::site::Site;
use deuteron_tests::{Lab, Value, json, wait_for};

fn findings(lab: &Lab) -> Vec<Value> {
    let outcome = lab.deuteron("doctor --json");
    let answer: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let findings = answer["findings"].as_array().unwrap().clone();
    assert_eq!(outcome.code, Some(i32::from(!findings.is_empty())));
    findings
}

/// Waits for exactly these findings, each as `CHECK` or `CHECK NODE`.
#[track_caller]
fn finds(lab: &Lab, wanted: &[&str]) -> Vec<Value> {
    let name = |finding: &Value| {
        [&finding["check"], &finding["node"]]
            .iter()
            .filter_map(|it| it.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut last = Vec::new();
    let names = || {
        last = findings(lab);
        last.iter().map(name).collect::<Vec<_>>()
    };
    wait_for(names, wanted);
    last
}

#[track_caller]
fn says(finding: &Value, words: &str) {
    assert!(finding.to_string().contains(words), "{finding} lacks {words}");
}

#[test]
fn faults_of_nodes_and_of_the_underlay() {
    let site = Site::up();
    site.guest("a", "node3", &site.inside("vxlan", "10.0.0.0/24"));
    site.api.network("gre", "10.1.0.0/24");
    site.api.network("geneve", "10.2.0.0/24");
    site.settle();
    assert_eq!(site.deuteron("doctor").succeeds(), "Nothing is wrong.\n");

    site.exec("wire", "ip link set node2-eth0 mtu 1400");
    says(&finds(&site, &["underlay-mtu node2"])[0], "to 1500");
    site.exec("wire", "ip link set node2-eth0 mtu 1500 down");
    says(&finds(&site, &["broken-tunnel node2"])[0], "between node2 and its peers: node1 and node3");
    site.exec("wire", "ip link set node2-eth0 up");

    site.control("stop node3/agent");
    finds(&site, &["dead-agent node3"]);
    site.control("start node3/agent");
    site.control("stop node3/ovs");
    let text = site.deuteron("doctor").stdout;
    assert!(
        text.contains("error: There is no OpenFlow connection from br-int and br-tun on node3"),
        "{text}"
    );
    site.control("start node3/ovs");
    finds(&site, &[]);

    site.control("kill node1");
    site.control("kill node2");
    let dead =
        ["dead-agent node1", "dead-agent node2", "disconnected-bridge node1", "disconnected-bridge node2"];
    says(&finds(&site, &[&dead[..], &["no-gateway"]].concat())[4], site.router.id());
}

#[test]
fn faults_of_records_and_of_bridges() {
    let lab = Lab::up_with("--nodes 2 --compute-only 1", "[deuteron]\ndrift_grace_seconds = 3600");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let port = lab.api.port(&network, json!({"binding:host_id": "node1"}));
    says(&finds(&lab, &["unplugged node1"])[0], port.id());
    let plug = |node: &str, name: &str| {
        let options = format!("type=internal external_ids:iface-id={}", port.id());
        lab.exec(node, &format!("ovs-vsctl add-port br-int {name} -- set interface {name} {options}"));
    };
    plug("node1", "first");
    finds(&lab, &[]);
    for node in ["node1", "node2"] {
        plug(node, "second");
        says(&finds(&lab, &["plugged-twice node1"])[0], &format!("second on {node}"));
        lab.exec(node, "ovs-vsctl del-port second");
    }
    lab.api.update(&port, json!({"binding:host_id": "nowhere"}));
    finds(&lab, &["failed-binding nowhere"]);
    lab.api.delete(&port);

    let port = lab.api.port(&lab.api.network("vlan", "10.1.0.0/24"), json!({"binding:host_id": "node2"}));
    says(&finds(&lab, &["missing-mapping node2"])[0], "physnet1");
    lab.api.delete(&port);
    lab.exec("node1", "ovs-vsctl del-port eth1");
    finds(&lab, &["missing-uplink node1"]);
    lab.exec("node1", "ovs-vsctl add-port br-ex eth1");

    let small = lab.api.create("network", json!({}));
    let pools = json!([{"start": "10.2.0.10", "end": "10.2.0.19"}]);
    lab.api.subnet(&small, "10.2.0.0/24", json!({"enable_dhcp": false, "allocation_pools": pools}));
    let ports: Vec<_> = (0..9).map(|_| lab.api.port(&small, json!({}))).collect();
    says(&finds(&lab, &["full-subnet"])[0], "9 of its 10");
    lab.api.delete(&ports[0]);
    finds(&lab, &[]);

    lab.ovs_ofctl("node2", "add-flow br-int table=200,actions=drop");
    says(&finds(&lab, &["drift node2"])[0], "br-int on node2");
    lab.deuteron("ofctl resync").succeeds();
    finds(&lab, &["repaired node2"]);

    let table = "--id=@full create flow_table flow_limit=1 overflow_policy=refuse";
    lab.exec("node2", &format!("ovs-vsctl -- {table} -- set bridge br-tun flow_tables:10=@full"));
    lab.api.port(&network, json!({"binding:host_id": "node2"}));
    let is_refusal = |finding: &Value| finding["check"] == "refused-flows" && finding["node"] == "node2";
    wait_for(|| findings(&lab).iter().any(is_refusal), true);
}
