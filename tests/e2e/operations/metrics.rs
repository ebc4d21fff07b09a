//! The metrics, as Prometheus's own parser reads them.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::Command;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Lab, Value, json, run, wait_for, wait_until};
use reqwest::Method;

use super::with_frozen_switch;

/// It refuses any text that breaks a rule of OpenMetrics.
const PARSER: &str = "
import json, sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
print(json.dumps([sample[:3] for family in parse(open(sys.argv[1]).read()) for sample in family.samples]))";

struct Scrape(Vec<(String, Value, f64)>);

impl Scrape {
    fn of(lab: &Lab) -> Self {
        let client = deuteron_lab::plain_http().build().unwrap();
        let answer =
            client.get(format!("{}/metrics", lab.api.url)).send().unwrap().error_for_status().unwrap();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&answer.bytes().unwrap()).unwrap();
        let samples = run(Command::new("/usr/bin/python3").args(["-c", PARSER]).arg(file.path())).succeeds();
        Self(serde_json::from_str(&samples).unwrap())
    }

    /// Of the samples with these labels, of which there must be one.
    #[track_caller]
    fn sum(&self, name: &str, wanted: Value) -> f64 {
        let fits =
            |labels: &Value| wanted.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value);
        let samples =
            self.0.iter().filter(|(found, labels, _)| *found == format!("deuteron_{name}") && fits(labels));
        samples
            .map(|sample| sample.2)
            .reduce(|a, b| a + b)
            .unwrap_or_else(|| panic!("no {name} with {wanted}"))
    }
}

#[test]
fn they_follow_requests_packets_and_faults() {
    let lab = Lab::up_with("--nodes 2", "[deuteron]\ndrift_grace_seconds = 1");
    let network = lab.api.create("network", json!({}));
    let subnet = lab.api.subnet(&network, "10.0.0.0/24", json!({}));
    lab.api.add_interface(&lab.api.create("router", json!({})), &subnet);
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    for path in
        ["/v2.0/ports/made-up/tags", "/v2.0/made-up", "/made-up", "/deuteron/v1/switches/made-up/br-int"]
    {
        assert_eq!(lab.api.request(Method::GET, path, None).0, 404);
    }
    lab.settle();
    let (first, all, br_int) =
        (Scrape::of(&lab), || json!({}), || json!({"node": "node1", "bridge": "br-int"}));

    assert!(!format!("{:?}", first.0).contains("made-up"));
    let created = json!({"method": "POST", "route": "/v2.0/ports", "status": "201"});
    assert_eq!(first.sum("api_requests_total", created), 2.0);
    assert_eq!(
        first.sum("api_requests_total", json!({"route": "/v2.0/ports/{id}/tags", "status": "404"})),
        1.0
    );
    assert_eq!(first.sum("api_requests_total", json!({"route": "other"})), 2.0);
    let timed = json!({"method": "POST", "route": "/v2.0/ports", "status": "2xx"});
    assert_eq!(first.sum("api_request_duration_seconds_count", timed), 2.0);
    assert_eq!((first.sum("agents_connected", all()), first.sum("bridge_connected", all())), (2.0, 6.0));
    assert_eq!(first.sum("bridge_flows", br_int()), lab.flows("node1")["br-int"].len() as f64);
    assert_eq!(
        first.sum("packet_ins_total", json!({"reason": "Dhcp4"})),
        0.0,
        "guests boot without the controller"
    );
    assert_eq!((first.sum("part_up", all()), first.sum("outbox_backlog_bytes", all())), (2.0, 0.0));

    let link = a.eth0();
    (0..3).for_each(|_| link.send(&frame::marked(b.station(), Station::EVERYONE, "forged")));
    let forged = || json!({"node": "node1", "reason": "ForgedMac"});
    wait_for(|| Scrape::of(&lab).sum("dropped_packets_total", forged()), 3.0);

    // UDP for a router itself is answered by the controller.
    let (socket, router) = (a.udp((a.ip(), 0)), Ipv4Addr::new(10, 0, 0, 1));
    wait_until("a flood of packet-ins is metered", || {
        (0..500).for_each(|_| drop(socket.send_to(&[0; 300], (router, 9))));
        Scrape::of(&lab).sum("packet_ins_metered_total", json!({"node": "node1"})) > 0.0
    });
    assert!(Scrape::of(&lab).sum("packet_ins_total", json!({"reason": "PortUnreachable"})) > 0.0);

    lab.ovs_ofctl("node1", "add-flow br-int priority=4321,udp,actions=drop");
    wait_for(|| Scrape::of(&lab).sum("drift_repairs_total", br_int()), 1.0);

    // The scrape waits three seconds for the frozen switch, and so does the rule.
    with_frozen_switch(&lab, || {
        lab.api.rule(lab.api.open_group(), json!({"protocol": "tcp"}));
        let stalled = Scrape::of(&lab);
        assert_eq!((stalled.sum("bridge_in_sync", br_int()), stalled.sum("nodes_unread", all())), (0.0, 1.0));
        stalled.sum("dropped_packets_total", json!({"node": "node2"}));
    });
    lab.settle();
    let last = Scrape::of(&lab);
    let grown = |name| last.sum(name, all()) - first.sum(name, all());
    assert_eq!(grown("commit_to_switch_seconds_count"), 2.0);
    assert!(grown("commit_to_switch_seconds_sum") >= 3.0);

    lab.control("stop node2/agent");
    wait_for(|| Scrape::of(&lab).sum("agents_connected", all()), 1.0);
}
