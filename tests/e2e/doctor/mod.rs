//! Causes faults, sees `doctor` name them, and runs the commands that it prints.

mod faults;

use deuteron_tests::site::Site;
use deuteron_tests::{Lab, Value, json, wait_for};

use crate::openstack_client::run_script;

fn findings(lab: &Lab) -> Vec<Value> {
    findings_of(lab, &lab.api.url)
}

fn findings_of(lab: &Lab, server_url: &str) -> Vec<Value> {
    let outcome = lab.deuteron(&format!("doctor --json --url {server_url}"));
    let answer: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    let findings = answer["findings"].as_array().unwrap().clone();
    assert_eq!(outcome.code, Some(findings.iter().any(|it| it["is_deliberate"] == false).into()));
    findings
}

/// `CHECK` or `CHECK NODE`.
fn name_of(finding: &Value) -> String {
    Vec::from_iter([&finding["check"], &finding["node"]].iter().filter_map(|it| it.as_str())).join(" ")
}

/// Waits for findings of exactly these names.
#[track_caller]
fn finds(lab: &Lab, wanted: &[&str]) -> Vec<Value> {
    let mut last = Vec::new();
    let names = || {
        last = findings(lab);
        last.iter().map(name_of).collect::<Vec<_>>()
    };
    wait_for(names, wanted);
    last
}

/// Runs the finding's commands as its remedy prints them.
#[track_caller]
fn mend(lab: &Lab, finding: &Value) {
    let commands = finding["commands"].as_array().unwrap();
    assert!(!commands.is_empty(), "{finding} has no command");
    for command in commands {
        let line = command["line"].as_str().unwrap();
        assert!(finding["remedy"].as_str().unwrap().lines().any(|printed| printed == line), "{finding}");
        match command["node"].as_str() {
            Some(node) => lab.exec(node, line),
            None => run_script(lab, line).succeeds(),
        };
    }
}

#[track_caller]
fn says(finding: &Value, words: &str) {
    assert!(finding.to_string().contains(words), "{finding} lacks {words}");
}

#[test]
fn faults_of_nodes_and_of_the_underlay() {
    let site = Site::up();
    site.guest("a", "node3", &site.inside("vxlan", "10.0.0.0/24"));
    let vlan = site.vlan_on("physnet1", "10.3.0.0/24");
    // Such a guest is given every frame that its node does not know.
    let open = json!({"port_security_enabled": false});
    let guests = [("b", &vlan), ("c", &site.external)]
        .map(|(name, network)| site.boot(name, "node2", &site.api.port(network, open.clone())));
    site.api.network("gre", "10.1.0.0/24");
    site.api.network("geneve", "10.2.0.0/24");
    site.settle();
    let (mut at_guests, mut on_wire) = (guests.map(|guest| guest.eth0()), site.outside().eth0());
    wait_for(|| site.deuteron("doctor").stdout, "Nothing is wrong.\n");
    let is_probe = |frame: &[u8]| frame[12..14] == [0x88, 0xb5];
    on_wire.expect("a probe", is_probe);
    assert!(!at_guests.iter_mut().any(|link| link.received().iter().any(|frame| is_probe(frame))));

    site.exec("wire", "ip link set node2-eth0 mtu 1400");
    says(&finds(&site, &["underlay-mtu node2"])[0], "to 1500");
    site.exec("wire", "ip link set node2-eth0 mtu 1500");

    site.control("stop node3/agent");
    finds(&site, &["dead-agent node3"]);
    site.control("start node3/agent");
    finds(&site, &[]);

    site.control("kill node1");
    site.control("kill node2");
    let names_router = |finding: &Value| finding.to_string().contains(site.router.id());
    wait_for(|| finds(&site, &["dead-node node1", "dead-node node2"]).iter().all(names_router), true);
}

#[test]
fn an_agent_outlives_its_ovsdb_but_takes_no_new_port() {
    let lab = Lab::up_with("--nodes 1", "[DEFAULT]\nagent_down_time = 2\n[agent]\nreport_interval = 0.2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.control("kill node1/ovsdb");
    let binds = || {
        let port = lab.api.port(&network, json!({"binding:host_id": "node1"}));
        lab.api.delete(&port);
        port["binding:vif_type"] == "ovs"
    };
    wait_for(binds, false);
    assert!(lab.api.list("agent").iter().all(|agent| agent["alive"] == true));
    says(&finds(&lab, &["dead-ovsdb node1"])[0], "ovsdb-server takes no connection");
    // An agent says so even if it has never seen its switch.
    lab.control("stop node1/agent");
    lab.control("start --no-wait node1/agent");
    finds(&lab, &["dead-ovsdb node1"]);
    lab.control("start node1/ovsdb");
    wait_for(binds, true);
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
    for (node, name) in [("node1", "second"), ("node2", "third")] {
        plug(node, name);
        let twice = &finds(&lab, &["plugged-twice node1"])[0];
        says(twice, &format!("{name} on {node}"));
        mend(&lab, twice);
        finds(&lab, &[]);
    }
    lab.api.update(&port, json!({"binding:host_id": "nowhere"}));
    finds(&lab, &["failed-binding nowhere"]);
    lab.api.delete(&port);
    mend(&lab, &finds(&lab, &["stale-interface node1"])[0]);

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
    let drift = &finds(&lab, &["drift node2"])[0];
    says(drift, "br-int on node2");
    mend(&lab, drift);
    finds(&lab, &["repaired node2"]);

    let table = "--id=@full create flow_table flow_limit=1 overflow_policy=refuse";
    lab.exec("node2", &format!("ovs-vsctl -- {table} -- set bridge br-tun flow_tables:10=@full"));
    lab.api.port(&network, json!({"binding:host_id": "node2"}));
    let is_refusal = |finding: &Value| finding["check"] == "refused-flows" && finding["node"] == "node2";
    wait_for(|| findings(&lab).iter().any(is_refusal), true);
}
