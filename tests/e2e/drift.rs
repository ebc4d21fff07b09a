//! What someone else changes on a switch is reported and repaired. An operator's overrides are not.

use deuteron_tests::{Lab, Value, json, wait_for, wait_until};

fn lab_with_grace(seconds: u32) -> Lab {
    Lab::up_with("--nodes 1", &format!("[deuteron]\ndrift_grace_seconds = {seconds}"))
}

fn br_int(lab: &Lab) -> Value {
    let all: Value = lab.deuteron("ofctl switches --json").succeeds().parse().unwrap();
    all["switches"].as_array().unwrap().iter().find(|it| it["bridge"] == "br-int").unwrap().clone()
}

#[test]
fn each_kind_of_change_by_hand_is_repaired_and_reported() {
    let lab = lab_with_grace(1);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    lab.settle();
    let held = || {
        let mut meters: Vec<_> =
            lab.ovs_ofctl("node1", "dump-meters br-int").lines().map(String::from).collect();
        meters.sort();
        (lab.flows("node1"), meters)
    };
    let wanted = held();
    let meter = wanted.1.iter().find_map(|line| line.strip_prefix("meter=")?.split(' ').next()).unwrap();
    let changes = [
        ("add-flow br-int priority=4321,udp,actions=drop".to_owned(), "+priority=4321,udp actions=drop"),
        ("mod-flows br-int table=4,actions=output:77".into(), "actions=output:77"),
        ("del-flows br-int table=30".into(), "table=30"),
        ("add-meter br-int meter=777,pktps,band=type=drop,rate=5".into(), "+meter=777"),
        (format!("mod-meter br-int meter={meter},pktps,band=type=drop,rate=54321"), "rate=54321"),
        (format!("del-meter br-int meter={meter}"), "-meter="),
        ("add-group br-int group_id=9,type=all,bucket=output:1".into(), "+group_id=9"),
        ("del-flows br-int".into(), "removed 0"),
    ];
    for (count, (change, words)) in (1..).zip(changes) {
        lab.ovs_ofctl("node1", &change);
        wait_for(|| br_int(&lab)["repairs"].clone(), json!(count));
        assert_eq!(held(), wanted, "after {change}");
        let repairs = lab.deuteron("ofctl repairs").succeeds();
        assert!(repairs.rsplit("node1 br-int:").next().unwrap().contains(words), "{change}:\n{repairs}");
    }
    a.wait_to_reach(b.ip());
}

#[test]
fn drift_shows_until_a_resync() {
    let lab = lab_with_grace(3600);
    lab.settle();
    assert_eq!(br_int(&lab)["drifted"], false);
    lab.ovs_ofctl("node1", "add-group br-int group_id=9,type=all,bucket=output:1");
    lab.ovs_ofctl("node1", "add-flow br-int priority=4321,in_port=999,actions=group:9");
    wait_until("the drift shows", || lab.deuteron("ofctl switches").succeeds().contains("drifted"));
    let groups = lab.deuteron("ofctl dump-groups node1 br-int").succeeds();
    assert!(
        groups.starts_with(" group_id=9,type=all,bucket=actions=output:1\n group_id=9,duration="),
        "{groups}"
    );
    assert!(
        groups.ends_with(",ref_count=1,packet_count=0,byte_count=0,bucket0:packet_count=0,byte_count=0\n"),
        "{groups}"
    );

    let diff = lab.deuteron("ofctl diff").exits(1);
    assert_eq!(lab.deuteron("ofctl resync node1 br-tun").succeeds(), "");
    assert_eq!(lab.deuteron("ofctl resync").succeeds(), diff.replace("differs", "repaired"));
    lab.deuteron("ofctl diff").succeeds();
    let switch = br_int(&lab);
    assert_eq!((&switch["drifted"], &switch["repairs"]), (&json!(false), &json!(1)));
}

#[test]
fn overrides_hold_until_they_are_cleared_or_the_server_restarts() {
    let lab = lab_with_grace(0);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &network));
    lab.settle();
    let wanted = lab.all_flows();
    let ofctl = |arguments: &str| lab.deuteron(&format!("ofctl {arguments}"));

    let block = format!("add-flow node1 br-int priority=60000,ip,nw_dst={},actions=drop", b.ip());
    ofctl(&block).succeeds();
    a.wait_to_lose(b.ip());
    let marked = ofctl("dump-flows --explain node1 br-int priority=60000").succeeds();
    assert!(marked.contains("cookie=0xdeb6000000000001") && marked.contains("OVERRIDE 1"), "{marked}");
    ofctl("del-flows node1 br-tun table=1").succeeds();
    assert_eq!(lab.ovs_ofctl("node1", "--no-stats dump-flows br-tun table=1"), "");
    let listed = ofctl("overrides").succeeds();
    assert!(listed.contains("add-flow priority=60000") && listed.contains("del-flows table=1"), "{listed}");
    assert!(ofctl("switches").succeeds().contains("in sync, with 1 override"));

    // They are no drift, and outlast the switch.
    let overridden = lab.all_flows();
    assert_eq!(ofctl("resync").succeeds(), "");
    lab.ovs_ofctl("node1", "del-flows br-int cookie=0xdeb6000000000001/-1");
    wait_for(|| lab.all_flows(), overridden.clone());
    lab.control("kill node1/ovs");
    lab.control("start node1/ovs");
    wait_for(|| lab.all_flows(), overridden);

    ofctl("add-flow node1 br-int priority=9,actions=group:5").fails_with(&["BAD_OUT_GROUP"]);
    ofctl("add-flow node1 br-int hard_timeout=5,actions=drop").fails_with(&["timeout"]);
    ofctl("del-flows node1 br-int table=222").fails_with(&["selects no flow"]);
    ofctl("clear-overrides --id 99").fails_with(&["99"]);
    assert_eq!(ofctl("overrides").succeeds(), listed);

    let undone =
        ofctl(&format!("del-flows --strict node1 br-int priority=60000,ip,nw_dst={}", b.ip())).succeeds();
    assert!(undone.starts_with("cleared override 1") && undone.lines().count() == 1, "{undone}");
    a.wait_to_reach(b.ip());
    ofctl("clear-overrides").succeeds();
    wait_for(|| lab.all_flows(), wanted.clone());

    ofctl(&block).succeeds();
    lab.control("stop server1");
    let direct = format!("dump-flows unix:{}/node1/br-int.mgmt priority=60000", lab.dir().display());
    assert_eq!(ofctl(&direct).succeeds().lines().count(), 1);
    lab.control("start server1");
    wait_for(|| lab.all_flows(), wanted);
}
