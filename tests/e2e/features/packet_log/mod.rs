//! The verdicts of security groups and firewalls, in the server's log.

use std::time::Instant;

use deuteron_tests::calls::CallResult::{Ignored, Refused};
use deuteron_tests::calls::Transport::{Tcp, Udp};
use deuteron_tests::{Lab, Record, Repeater, Value, json, wait_until};

use crate::features::firewall;
use crate::support::apply;

const RATE: f64 = 100.0;
const BURST: f64 = 25.0;

#[test]
fn verdicts_name_their_rule_and_keep_to_the_rate() {
    let lab = Lab::up_with("--nodes 2", "[DEFAULT]\nuse_json = true");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    let group = api.create("security_group", json!({}));
    let web = api.rule(&group, json!({"protocol": "tcp", "port_range_min": 80, "port_range_max": 83}));
    let client = lab.guest("client", "node1", &network);
    let server = lab.boot("server", "node2", &api.port(&network, json!({"security_groups": [group.id()]})));
    let _responder = server.respond(80);
    let start_log = |kind: &str, group: &Record| {
        let log =
            api.create("log", json!({"resource_type": kind, "resource_id": group.id(), "event": "ALL"}));
        apply(&lab);
        log
    };
    let has = |line: &Value, field: &str, text: &str| line[field].to_string().to_lowercase().contains(text);
    let lines = |group: &Record, action: &str, protocol: &str| {
        let mut lines: Vec<Value> = lab.log("server1/server.log").lines().flat_map(str::parse).collect();
        lines.retain(|line| line["target"] == "deuteron::packets" && line["group"] == group.id());
        lines.retain(|line| line["action"] == action && has(line, "protocol", protocol));
        lines
    };
    let expect = |group: &Record, action: &str, protocol: &str, rule: Option<&Record>| {
        wait_until(&format!("{action} is logged"), || !lines(group, action, protocol).is_empty());
        let line = lines(group, action, protocol).remove(0);
        assert_eq!(
            (line["port"].as_str(), line["rule"].as_str()),
            (Some(server.port.id()), rule.map(Record::id))
        );
        assert!(has(&line, "source", &client.ip().to_string()), "{line}");
        assert!(has(&line, "destination", &server.ip().to_string()), "{line}");
    };
    let converse = || {
        let call = client.call(Tcp, (server.ip(), 80));
        (0..5).for_each(|_| drop(call.ask()));
    };

    let log = start_log("security_group", &group);
    (0..3).for_each(|_| converse());
    client.assert_call(Udp, (server.ip(), 90), Ignored);
    expect(&group, "DROP", "udp", None);
    expect(&group, "ACCEPT", "tcp", Some(&web));
    assert_eq!(lines(&group, "ACCEPT", "tcp").len(), 3);

    let (start, socket, target) = (Instant::now(), client.udp((client.ip(), 0)), (server.ip(), 90));
    let flood = Repeater::start(move |_| (0..20).for_each(|_| drop(socket.send_to(b"flood", target))));
    flood.let_run();
    let sent = flood.finish() * 20;
    // A node's lines keep their order, so this one comes after the flood's.
    wait_until("the flood is over", || {
        client.assert_call(Tcp, target, Ignored);
        !lines(&group, "DROP", "tcp").is_empty()
    });
    let logged = lines(&group, "DROP", "udp").len() as f64 - 1.0;
    let most = BURST + RATE * start.elapsed().as_secs_f64();
    assert!((BURST..=most).contains(&logged), "{logged} of {sent} are logged, and {most:.0} may be");

    api.update(&log, json!({"enabled": false}));
    let rules = [("allow", "80"), ("deny", "81"), ("reject", "82")];
    let (policy, rules) =
        firewall::policy(api, rules.map(|(action, port)| firewall::rule(action, Tcp, port)));
    let fields = json!({"ingress_firewall_policy_id": policy.id(), "ports": [server.port.id()]});
    let wall = api.create("firewall_group", fields);
    start_log("firewall_group", &wall);
    converse();
    client.assert_call(Tcp, (server.ip(), 81), Ignored);
    client.assert_call(Tcp, (server.ip(), 82), Refused);
    for (action, rule) in ["ACCEPT", "DROP", "REJECT"].into_iter().zip(&rules) {
        expect(&wall, action, "tcp", Some(rule));
    }
    assert_eq!([&wall, &group].map(|group| lines(group, "ACCEPT", "tcp").len()), [1, 3]);
}
