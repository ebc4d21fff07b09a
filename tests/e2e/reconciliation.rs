//! The switches hold what is wanted and no more, and `ofctl` shows it.

use deuteron_tests::{Lab, json, wait_for};

#[test]
fn deleting_everything_returns_every_bridge_to_its_first_flows() {
    let lab = Lab::up("--nodes 2");
    let first = lab.all_flows();
    for kind in ["vxlan", "geneve", "gre", "vlan", "flat", "local"] {
        let network = lab.api.network(kind, "10.0.0.0/24");
        for node in ["node1", "node2"] {
            lab.guest(&format!("{kind}-{node}"), node, &network);
        }
    }
    lab.settle();
    for (node, bridges) in lab.all_flows() {
        for (bridge, flows) in bridges {
            assert_ne!(flows, first[&node][&bridge], "{bridge} of {node} has nothing to lose");
        }
    }

    // The guests stay plugged in, as after a careless operator.
    lab.api.list("port").iter().for_each(|port| lab.api.delete(port));
    lab.api.list("network").iter().for_each(|network| lab.api.delete(network));
    wait_for(|| lab.all_flows(), first);
    lab.settle();
}

#[test]
fn a_flow_added_or_removed_by_hand_shows_in_the_diff() {
    let lab = Lab::up_with("--nodes 2", "[deuteron]\ndrift_grace_seconds = 3600");
    let a = lab.guest("a", "node1", &lab.api.network("vxlan", "10.0.0.0/24"));
    lab.settle();
    let wanted = lab.all_flows();
    let sign_of = |text: &str| {
        let diff = lab.deuteron("ofctl diff").exits(1);
        let line = diff.lines().find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("{text} is not in:\n{diff}")).trim_start().chars().next().unwrap()
    };

    lab.ovs_ofctl("node1", "add-flow br-tun priority=4321,udp,tp_dst=4321,actions=drop");
    let added = sign_of("priority=4321");
    lab.deuteron("ofctl diff node1").exits(1);
    lab.deuteron("ofctl diff node2").succeeds();

    let mac = a.port.text("mac_address");
    lab.ovs_ofctl("node1", &format!("del-flows br-int dl_dst={mac}"));
    let removed = sign_of(&format!("dl_dst={mac}"));
    assert_eq!((added, removed), ('+', '-'));

    lab.control("stop server1");
    lab.control("start server1");
    lab.deuteron("ofctl diff").succeeds();
    assert_eq!(lab.all_flows(), wanted);
}

#[test]
fn ofctl_shows_what_open_vswitch_holds() {
    let lab = Lab::up("--nodes 2 --compute-only 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let a = lab.guest("a", "node1", &network);
    lab.guest("b", "node2", &network);
    lab.settle();

    let switches = lab.deuteron("ofctl switches").succeeds();
    assert_eq!(switches.lines().filter(|line| line.contains("br-")).count(), 5, "{switches}");
    let ports = lab.deuteron("ofctl show node1 br-int").succeeds();
    assert!(ports.contains(&format!("tap{:.11}", a.port.id())), "{ports}");
    for bridge in ["br-int", "br-tun", "br-ex"] {
        let file = lab.dir().join("flows");
        std::fs::write(&file, lab.deuteron(&format!("ofctl dump-flows node1 {bridge}")).succeeds()).unwrap();
        assert_eq!(lab.ovs_ofctl("node1", &format!("diff-flows {bridge} {}", file.display())), "");
    }
    lab.deuteron("ofctl dump-flows node2 br-ex").fails_with(&["br-ex"]);
    lab.deuteron("ofctl diff node9").fails_with(&["node9"]);
}

/// Field case F5.
#[test]
fn a_refused_flow_marks_its_port_and_holds_up_no_other() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    lab.settle();

    // Table 4 lists the addresses that each port may use. Now it takes no more.
    let held = lab.ovs_ofctl("node1", "--no-stats dump-flows br-int table=4").lines().count();
    let full = format!("--id=@t create Flow_Table flow_limit={held} overflow_policy=refuse");
    lab.exec("node1", &format!("ovs-vsctl -- {full} -- set Bridge br-int flow_tables:4=@t"));
    lab.api.update(&a.port, json!({"allowed_address_pairs": [{"ip_address": "10.0.0.200"}]}));
    lab.api.wait_for_status(&a.port, "ERROR");
    let switches = lab.deuteron("ofctl switches").succeeds();
    assert!(switches.contains(a.port.id()) && switches.contains("TABLE_FULL"), "{switches}");
    lab.deuteron("ofctl diff").exits(1);

    assert_eq!(lab.api.show(&b.port)["status"], "ACTIVE");
    lab.api.update(&b.port, json!({"security_groups": []}));
    a.wait_to_lose(b.ip());

    lab.api.update(&a.port, json!({"allowed_address_pairs": []}));
    lab.api.wait_for_status(&a.port, "ACTIVE");
    lab.settle();
}
