//! Limits, marks and guarantees, as iperf3 and a capture find them.

use std::net::Ipv4Addr;

use deuteron_lab::Datapath;
use deuteron_tests::measure::Samples;
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Api, Daemon, Guest, Host, Lab, Record, Value, frame, json, run, wait_until};
use tempfile::NamedTempFile;

use crate::support::{apply, assert_exported, doctor_finds};

const TOLERANCE: f64 = 0.15;
/// In kbit/s. They differ, so that neither direction passes for the other.
const EGRESS: f64 = 5000.0;
const INGRESS: f64 = 3000.0;
/// Well over every limit.
const FLOOD: &str = "--udp --length 1200 --bitrate 10M";

/// A sender, its receiver, and the address that it dials.
type Path<'a> = (&'a Host, &'a Host, Ipv4Addr);

/// The receiver's report of three seconds.
fn iperf(lab: &Lab, (from, to, address): Path, options: &str) -> Value {
    let command = |host: &Host, words: &str| {
        let mut command = lab.parts.namespace(&host.name).command_sharing_mounts("iperf3");
        command.args(words.split_whitespace());
        command
    };
    let log = NamedTempFile::new().unwrap();
    // A host with several addresses would answer from its first.
    let bind = if address == INTERNET { format!("--bind {address}") } else { String::new() };
    let serve = format!("--server --one-off --json --interval 0.5 {bind}");
    let mut server = Daemon::start(&mut command(to, &serve), log.path().into());
    wait_until("iperf3 listens", || !lab.exec(&to.name, "ss -Hltn sport = :5201").is_empty());
    run(&mut command(from, &format!("--client {address} --time 3 --connect-timeout 30000 {options}")))
        .succeeds();
    server.wait_to_end();
    let text = std::fs::read_to_string(log).unwrap();
    let mut reports = serde_json::Deserializer::from_str(&text[text.find('{').expect(&text)..]).into_iter();
    reports.next().unwrap().expect(&text)
}

/// In kbit/s. The median passes over a moment in which the machine stalls, and the first burst is left out.
fn udp_rate(lab: &Lab, path: Path, options: &str) -> f64 {
    let report = iperf(lab, path, options);
    let intervals = report["intervals"].as_array().unwrap().iter().skip(1).take(5);
    Samples::from_iter(intervals.map(|it| it["sum"]["bits_per_second"].as_f64().unwrap() / 1000.0)).median()
}

#[track_caller]
fn assert_near(what: &str, rate: f64, limit: f64) {
    eprintln!("{what}: {rate:.0} under a limit of {limit}");
    assert!((rate / limit - 1.0).abs() <= TOLERANCE, "{what}: {rate:.0} under a limit of {limit}");
}

#[track_caller]
fn assert_limited(lab: &Lab, path: Path, limit: f64) {
    assert_near(
        &format!("UDP from {} to {}, kbit/s", path.0.name, path.1.name),
        udp_rate(lab, path, FLOOD),
        limit,
    );
}

#[track_caller]
fn assert_free(lab: &Lab, path: Path) {
    let rate = udp_rate(lab, path, FLOOD);
    assert!(rate > EGRESS * 1.4, "{} sends {} only {rate:.0} kbit/s", path.0.name, path.1.name);
}

fn limits(api: &Api, egress: f64, ingress: f64) -> Record {
    let policy = api.create("policy", json!({"name": "limits"}));
    for (direction, kbps) in [("egress", egress), ("ingress", ingress)] {
        api.create_in(
            &policy,
            "bandwidth_limit_rule",
            json!({"direction": direction, "max_kbps": kbps as u32}),
        );
    }
    policy
}

fn set_policy(lab: &Lab, record: &Record, policy: Option<&Record>) {
    lab.api.update(record, json!({"qos_policy_id": policy.map(Record::id)}));
    apply(lab);
}

fn dscp(from: &Guest, to: &Guest) -> u8 {
    let mut link = to.eth0();
    from.udp((from.ip(), 0)).send_to(b"<marked>", (to.ip(), 9)).unwrap();
    link.expect("the datagram", |frame| frame::has_mark(frame, "marked"))[15] >> 2
}

#[test]
fn a_port_is_limited_and_marked_by_its_own_policy_or_else_its_networks() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    let (out, back): (Path, Path) = ((&a, &b, b.ip()), (&b, &a, a.ip()));

    let policy = limits(api, EGRESS, INGRESS);
    let marking = api.create_in(&policy, "dscp_marking_rule", json!({"dscp_mark": 26}));
    set_policy(&lab, &a.port, Some(&policy));
    assert_exported(&lab, "qos_policy", &policy);
    for (path, limit) in [(out, EGRESS), (back, INGRESS)] {
        assert_limited(&lab, path, limit);
        let tcp = iperf(&lab, path, "")["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1000.0;
        eprintln!("TCP from {}, kbit/s: {tcp:.0} under a limit of {limit}", path.0.name);
        assert!(tcp > 0.0 && tcp <= limit * (1.0 + TOLERANCE));
    }
    assert_eq!((dscp(&a, &b), dscp(&b, &a)), (26, 0));
    api.delete(&marking);
    apply(&lab);
    assert_eq!(dscp(&a, &b), 0);

    // An empty policy of its own frees b from the network's.
    let own = api.create("policy", json!({"name": "own"}));
    set_policy(&lab, &b.port, Some(&own));
    set_policy(&lab, &a.port, None);
    set_policy(&lab, &network, Some(&policy));
    assert_limited(&lab, out, EGRESS);
    set_policy(&lab, &a.port, Some(&own));
    assert_free(&lab, out);

    for (direction, path) in [("egress", out), ("ingress", back)] {
        let rule =
            api.create_in(&own, "packet_rate_limit_rule", json!({"direction": direction, "max_kpps": 1}));
        apply(&lab);
        // A datagram is one kilobit.
        assert_near(
            &format!("{direction}, packets/s"),
            udp_rate(&lab, path, "--udp --length 125 --bitrate 2M"),
            1000.0,
        );
        api.delete(&rule);
    }
}

#[test]
fn a_floating_ip_is_limited_on_its_guests_node_and_on_a_gateway() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let policy = limits(&site.api, EGRESS, INGRESS);
    let guests = ["node1", "node3"].map(|node| site.guest(&format!("on-{node}"), node, &network));
    site.settle();
    for guest in &guests {
        let (floating, address) = site.floating_ip(&guest.port);
        set_policy(&site, &floating, Some(&policy));
        assert_limited(&site, (guest, &outside, INTERNET), EGRESS);
        assert_limited(&site, (&outside, guest, address), INGRESS);
    }
    assert_free(&site, (&guests[0], &guests[1], guests[1].ip()));
}

#[test]
fn a_minimum_is_kept_under_contention_or_else_the_doctor_says_so() {
    const UPLINK: f64 = 5000.0;
    const MINIMUM: u32 = 4000;
    let config = format!("[ovs]\nresource_provider_bandwidths = br-ex:{UPLINK}:{UPLINK}");
    let lab = Lab::up_with("--nodes 2", &config);
    let network = lab.api.network("vlan", "10.1.0.0/24");
    let favoured = lab.guest("favoured", "node1", &network);
    let policy = lab.api.create("policy", json!({"name": "minimum"}));
    lab.api.create_in(&policy, "minimum_bandwidth_rule", json!({"min_kbps": MINIMUM}));
    assert!(!doctor_finds(&lab, "unkept-guarantee"));
    set_policy(&lab, &favoured.port, Some(&policy));
    if lab.parts.datapath() == Datapath::Userspace {
        wait_until("the doctor warns", || doctor_finds(&lab, "unkept-guarantee"));
        return;
    }

    let rival = lab.guest("rival", "node1", &network);
    let sinks = ["one", "two"].map(|name| lab.guest(name, "node2", &network));
    wait_until("the doctor is content", || !doctor_finds(&lab, "unkept-guarantee"));
    let paths: [Path; 2] = [(&favoured, &sinks[0], sinks[0].ip()), (&rival, &sinks[1], sinks[1].ip())];
    // What the favoured port leaves unused is anyone's.
    assert_limited(&lab, paths[1], UPLINK);
    let [kept, rest] = std::thread::scope(|scope| {
        let lab = &lab;
        paths.map(|path| scope.spawn(move || udp_rate(lab, path, FLOOD))).map(|it| it.join().unwrap())
    });
    assert!(kept >= f64::from(MINIMUM) * (1.0 - TOLERANCE), "the shares are {kept:.0} and {rest:.0} kbit/s");
    assert_near("both together, kbit/s", kept + rest, UPLINK);
}
