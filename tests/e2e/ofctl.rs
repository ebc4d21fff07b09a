//! `deuteron ofctl` shows what `ovs-ofctl` shows, and says what it means.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixListener;
use std::process::{Child, Command, Stdio};

use deuteron_tests::site::Site;
use deuteron_tests::{Lab, Value, deuteron, json, run, wait_until};

/// Trimmed and sorted, without the heading of `ovs-ofctl`.
fn lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> =
        text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with("OFPST")).collect();
    lines.sort();
    lines
}

/// For text whose counters move between two readings.
fn shapes(text: &str) -> Vec<String> {
    let shape = |line: &str| line.replace(|letter: char| letter.is_ascii_digit() || letter == '.', "");
    let mut shapes: Vec<_> = lines(text).into_iter().map(shape).collect();
    shapes.sort();
    shapes
}

fn socket(lab: &Lab, node: &str, bridge: &str) -> String {
    format!("unix:{}/{node}/{bridge}.mgmt", lab.dir().display())
}

#[test]
fn dumps_agree_with_ovs_ofctl_on_a_cloud_like_the_demos() {
    let site = Site::up();
    let network = site.inside("vxlan", "10.0.0.0/24");
    let port = |name| site.api.port(&network, json!({"name": name}));
    let (alice, bob) = (site.boot("alice", "node1", &port("alice")), site.boot("bob", "node2", &port("bob")));
    site.floating_ip(&bob.port);
    let rule = json!({"security_group_id": bob.port["security_groups"][0], "direction": "ingress", "protocol": "icmp"});
    let rule = site.api.create("security_group_rule", rule);
    site.settle();
    alice.wait_to_reach(bob.ip());
    let ofctl = |arguments: String| site.deuteron(&format!("ofctl {arguments}")).succeeds();

    for (node, bridges) in site.all_flows() {
        for (bridge, theirs) in bridges {
            assert_eq!(lines(&ofctl(format!("dump-flows --no-stats {node} {bridge}"))), theirs);
            assert_eq!(
                lines(&ofctl(format!("dump-flows --no-stats {}", socket(&site, &node, &bridge)))),
                theirs
            );
            let (file, explained) =
                (site.dir().join("flows"), ofctl(format!("dump-flows --explain {node} {bridge}")));
            assert!(!explained.contains("caused by no record"), "{explained}");
            std::fs::write(&file, explained).unwrap();
            assert_eq!(site.ovs_ofctl(&node, &format!("diff-flows {bridge} {}", file.display())), "");
        }
    }

    let detail: Value = ofctl("show --json node1 br-int".into()).parse().unwrap();
    let tap =
        detail["ports"].as_array().unwrap().iter().find(|port| port["leads_to"] == "port alice").unwrap();
    let tap = &tap["ofport"];
    let of_ports = "cookie=0x500000000/0xff00000000".to_owned();
    for filter in [
        "table=4".into(),
        "udp,tp_dst=67".into(),
        format!("in_port={tap}"),
        format!("out_port={tap}"),
        of_ports,
    ] {
        let theirs = site.ovs_ofctl("node1", &format!("--no-stats dump-flows br-int {filter}"));
        assert!(!theirs.is_empty(), "{filter} selects nothing");
        assert_eq!(
            lines(&ofctl(format!("dump-flows --no-stats node1 br-int {filter}"))),
            lines(&theirs),
            "{filter}"
        );
    }

    let ovs = |arguments: &str| site.ovs_ofctl("node1", arguments);
    assert_eq!(shapes(&ofctl("dump-ports node1 br-int".into())), shapes(&ovs("dump-ports br-int")));
    assert_eq!(
        lines(&ofctl("dump-meters --no-stats node1 br-int".into())),
        lines(&ovs("dump-meters br-int"))
    );
    let meters = ovs("dump-meters br-int") + &ovs("meter-stats br-int");
    assert_eq!(shapes(&ofctl("dump-meters node1 br-int".into())), shapes(&meters));
    let (table, active) = (
        ofctl("dump-tables --explain node1 br-int 4".into()),
        lines(&ovs("--no-stats dump-flows br-int table=4")).len(),
    );
    assert!(
        table.starts_with(&format!("  table 4:\n    active={active}, lookup="))
            && table.ends_with("# AllowedAddresses\n"),
        "{table}"
    );

    let entry = ofctl(format!("dump-flows --explain node1 br-int table=0,in_port={tap}"));
    for words in [
        "# table Classify, for port alice (",
        "# when from port alice",
        "SLOT=port alice",
        "run PortSecurity",
    ] {
        assert!(entry.contains(words), "{words} is not in:\n{entry}");
    }

    let of_alice =
        || ofctl("dump-flows --json --for alice".into()).parse::<Value>().unwrap()["bridges"].clone();
    let packets = || {
        let flows = of_alice()
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["flows"].as_array().unwrap().clone())
            .collect::<Vec<_>>();
        flows.iter().map(|flow| flow["packets"].as_u64().unwrap()).sum::<u64>()
    };
    let before = packets();
    alice.wait_to_reach(bob.ip());
    wait_until("alice's flows count her packets", || packets() > before);
    for record in [alice.port.id(), rule.id(), site.router.id(), network.id()] {
        let found = ofctl(format!("dump-flows --no-stats --for {record}"));
        let found: Vec<_> = lines(&found).into_iter().filter(|line| !line.starts_with('#')).collect();
        let cookie = found[0].split_inclusive(',').next().unwrap();
        let mut theirs: Vec<_> =
            site.all_flows().into_values().flat_map(|it| it.into_values().flatten()).collect();
        theirs.retain(|flow| flow.starts_with(cookie));
        theirs.sort();
        assert_eq!(found, theirs);
    }

    let twin = port("alice");
    site.deuteron("ofctl dump-flows --for alice").fails_with(&[alice.port.id(), twin.id()]);
    site.deuteron("ofctl dump-flows --for bop").fails_with(&["bop", "port bob"]);
    site.deuteron("ofctl dump-flows node3 br-ex").fails_with(&["br-ex", "br-int, br-tun"]);
    site.deuteron("ofctl diff node9").fails_with(&["node9", "node1, node2, node3"]);
    let repairs = ofctl("repairs".into());
    assert!(
        repairs.starts_with("0 repairs") && !site.log("server1/server.log").contains("someone else"),
        "{repairs}"
    );
}

/// A running `ofctl monitor`.
struct Monitor(Child);

impl Monitor {
    fn start(mut command: Command, arguments: &str) -> Self {
        command.args(["ofctl", "monitor"]).args(arguments.split_whitespace());
        let mut monitor = Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut first = String::new();
        BufReader::new(monitor.0.stderr.as_mut().unwrap()).read_line(&mut first).unwrap();
        assert!(first.starts_with("monitoring"), "{first}");
        monitor
    }

    /// Its exit status, output and errors.
    fn end(mut self) -> (Option<i32>, String, String) {
        wait_until("the monitor ends", || self.0.try_wait().unwrap().is_some());
        let (mut out, mut errors) = (String::new(), String::new());
        self.0.stdout.as_mut().map(|pipe| pipe.read_to_string(&mut out).unwrap());
        self.0.stderr.as_mut().map(|pipe| pipe.read_to_string(&mut errors).unwrap());
        (self.0.wait().unwrap().code(), out, errors)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

#[test]
fn a_monitor_tells_what_happens_until_its_switch_or_its_reader_goes() {
    let lab = Lab::up("--nodes 1");
    let all = Monitor::start(lab.command(), "--explain node1 br-int");
    let direct = Monitor::start(lab.command(), &format!("{} table=200", socket(&lab, "node1", "br-int")));
    let mut unread = Monitor::start(lab.command(), "node1 br-int");
    unread.0.stdout = None;

    lab.ovs_ofctl("node1", "add-flow br-int table=200,priority=7,tcp,actions=output:9");
    lab.ovs_ofctl("node1", "del-flows br-int table=200");
    let port = lab.api.port(&lab.api.network("vxlan", "10.0.0.0/24"), json!({"name": "alice"}));
    let alice = lab.boot("alice", "node1", &port);
    // The controller answers UDP for a router.
    lab.api.add_interface(&lab.api.create("router", json!({})), &lab.api.list("subnet")[0]);
    lab.settle();
    alice.icmp_error_for(std::net::Ipv4Addr::new(10, 0, 0, 1), 64, 10);
    assert_eq!(unread.end(), (Some(0), String::new(), String::new()));

    lab.control("stop node1/ovs");
    let (status, out, errors) = all.end();
    assert!(status == Some(2) && errors.contains("switch"), "{errors}");
    let by_hand = "event=ADDED by=other table=200, priority=7,tcp actions=output:9";
    for words in
        [by_hand, "event=ADDED by=controller", "for port alice", "event=PORT_STATUS ADD", "event=PACKET_IN"]
    {
        assert!(out.contains(words), "{words} is not in:\n{out}");
    }
    let (_, out, _) = direct.end();
    let events: Vec<_> = out.lines().map(|line| line.split_once(' ').unwrap().1).collect();
    let flow = "table=200, priority=7,tcp actions=output:9";
    assert_eq!(events, ["ADDED", "DELETED"].map(|event| format!("event={event} {flow}")));
    lab.deuteron("ofctl dump-flows node1 br-int").fails_with(&["not connected"]);
}

#[test]
fn a_switch_that_hangs_is_named_and_holds_up_no_other() {
    let lab = Lab::up("--nodes 2");
    lab.settle();
    let signal = |name| lab.exec("node1", &format!("kill -{name} $(cat $OVS_RUNDIR/ovs-vswitchd.pid)"));
    signal("STOP");
    let diff = lab.deuteron("ofctl diff");
    signal("CONT");
    let diff = diff.exits(1);
    assert_eq!(
        diff.lines().filter(|it| it.starts_with("node1") && it.contains("silent")).count(),
        3,
        "{diff}"
    );
    assert!(!diff.contains("node2"), "{diff}");
}

#[test]
fn bad_input_and_silent_peers_get_a_clear_error() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("mute.mgmt");
    let (server, _switch) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), UnixListener::bind(&path).unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    let ofctl =
        |arguments: &str| run(deuteron().args(["ofctl", "--url", &url]).args(arguments.split_whitespace()));

    ofctl("dump-flows n b tcp,tp_dts=80").fails_with(&["column 5", "\n  tcp,tp_dts=80\n      ^^^^^^"]);
    ofctl("add-flow n b ip,actions=outptu:1").fails_with(&["\n  ip,actions=outptu:1\n             ^^^^^^"]);
    ofctl("dump-ports n b eth0").fails_with(&["eth0", "not a number"]);
    ofctl("dump-flows br-int").fails_with(&["NODE BRIDGE"]);
    ofctl(&format!("show unix:{}/absent", dir.path().display())).fails_with(&["absent", "No such file"]);
    std::thread::scope(|scope| {
        scope.spawn(|| ofctl("switches").fails_with(&["no answer", &url]));
        ofctl(&format!("dump-flows unix:{}", path.display())).fails_with(&["mute.mgmt", "does not answer"]);
    });
}

#[test]
fn wait_returns_once_the_switches_hold_a_write_and_names_those_that_do_not() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.guest("a", "node2", &network);
    lab.deuteron("ofctl wait").succeeds();

    lab.control("freeze node2/vswitchd");
    let port = lab.api.port(&network, json!({"binding:host_id": "node1"}));
    let waited = lab.deuteron("ofctl wait --timeout 2");
    assert_eq!(waited.code, Some(1));
    assert!(waited.stdout.contains("node2 br-tun has not confirmed\n"), "{}", waited.stdout);

    lab.control("start node2/vswitchd --no-wait");
    lab.deuteron("ofctl wait --timeout 600").succeeds();
    assert!(lab.ovs_ofctl("node2", "dump-flows br-tun").contains(port.text("mac_address")));
}
