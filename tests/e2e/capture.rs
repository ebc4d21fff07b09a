//! `deuteron capture`, with the real tcpdump as its reader and as the judge of its filters.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};

use deuteron_tests::frame::{Arp, Station, has_mark, marked, parse_mac, with_vlan};
use deuteron_tests::{Lab, Value, json, wait_until};
use etherparse::{IpNumber, PacketBuilder};

struct Capture(Child, BufReader<ChildStderr>);

impl Capture {
    /// Returns once it has begun.
    #[track_caller]
    fn start(lab: &Lab, words: &str) -> Self {
        let mut command = lab.command();
        command.arg("capture").args(words.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (mut messages, mut first) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        messages.read_line(&mut first).unwrap();
        assert!(first.starts_with("capturing"), "{words}: {first}");
        Self(child, messages)
    }

    /// Waits for it to end by itself. Returns the pcap and the last messages.
    #[track_caller]
    fn finish(mut self, code: i32) -> (Vec<u8>, String) {
        let (output, mut messages) = (self.0.wait_with_output().unwrap(), String::new());
        self.1.read_to_string(&mut messages).unwrap();
        assert_eq!(output.status.code(), Some(code), "{messages}");
        (output.stdout, messages)
    }
}

/// Each frame that tcpdump keeps, with its whole length.
fn read(pcap: &[u8], filter: &str) -> Vec<(Vec<u8>, usize)> {
    let mut tcpdump = Command::new("tcpdump");
    tcpdump
        .args(["-r", "-", "-w", "-", filter])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = tcpdump.spawn().expect("tcpdump is needed");
    let mut input = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(pcap).unwrap());
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "tcpdump refuses the file, or {filter:?}");
    let (mut rest, mut frames) = (&output.stdout[24..], Vec::new());
    while !rest.is_empty() {
        let [kept, whole] = [8, 12].map(|at| u32::from_ne_bytes(*rest[at..].first_chunk().unwrap()) as usize);
        frames.push((rest[16..16 + kept].to_vec(), whole));
        rest = &rest[16 + kept..];
    }
    frames
}

fn frames(pcap: &[u8], filter: &str) -> Vec<Vec<u8>> {
    read(pcap, filter).into_iter().map(|(frame, _)| frame).collect()
}

fn samples(from: Station, to: Station) -> Vec<Vec<u8>> {
    let mut all = vec![Arp::request(from, [10, 1, 0, 99].into()).to_frame()];
    let v6 = |last: u128| (0x2001_0db8 << 96 | last).to_be_bytes();
    for (is_v6, is_swapped) in [(false, false), (false, true), (true, false), (true, true)] {
        let (one, other, high, low) = if is_swapped { (9, 8, 80, 40_000) } else { (8, 9, 40_000, 80) };
        let ip = || match is_v6 {
            true => PacketBuilder::ethernet2(from.mac, to.mac).ipv6(v6(one.into()), v6(other.into()), 9),
            false => PacketBuilder::ethernet2(from.mac, to.mac).ipv4([10, 1, 0, one], [10, 2, 0, other], 9),
        };
        let mut kinds = [const { Vec::new() }; 5];
        ip().tcp(high, low, 1, 1).write(&mut kinds[0], &[0; 20]).unwrap();
        ip().udp(high + 3, low + 3).write(&mut kinds[1], &[0; 20]).unwrap();
        ip().write(&mut kinds[2], IpNumber::SCTP, &[0, 80, 1, 187].repeat(8)).unwrap();
        ip().write(&mut kinds[3], IpNumber(if is_v6 { 58 } else { 1 }), &[0, 80].repeat(16)).unwrap();
        // A later fragment, whose first bytes look like ports.
        let fragment = [[6, 0, 0, 8, 0, 0, 0, 1], [0, 80, 0, 80, 0, 0, 0, 0]].concat().repeat(2);
        ip().write(
            &mut kinds[4],
            IpNumber(if is_v6 { 44 } else { 6 }),
            &fragment[if is_v6 { 0 } else { 8 }..],
        )
        .unwrap();
        kinds[4][21] |= u8::from(!is_v6);
        all.extend(kinds);
    }
    // IPv4 with options.
    let mut long = all[1].clone();
    long.splice(34..34, [1; 4]);
    (long[14], long[17]) = (0x46, long[17] + 4);
    all.push(long);
    all
}

#[test]
fn a_capture_holds_what_tcpdump_would_and_ends_by_itself() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    let [a, b] = [("a", "node1"), ("b", "node2")]
        .map(|(name, node)| lab.boot(name, node, &api.port(&network, json!({"name": name}))));
    let neighbour = lab.guest("neighbour", "node1", &network);
    let other = api.network("vxlan", "10.2.0.0/24");
    let [sub, sibling] = ["sub", "sibling"].map(|name| api.port(&other, json!({"name": name})));
    let tagged =
        |port: &str, id| json!({"port_id": port, "segmentation_type": "vlan", "segmentation_id": id});
    api.create(
        "trunk",
        json!({"port_id": a.port.id(), "sub_ports": [tagged(sub.id(), 7), tagged(sibling.id(), 8)]}),
    );
    let far = lab.guest("far", "node2", &other);
    lab.settle();

    let capture = Capture::start(&lab, "a -c 2 -s 40 icmp");
    neighbour.ping(b.ip());
    a.ping(b.ip());
    let (pcap, messages) = capture.finish(0);
    assert_eq!(messages, "2 frames captured, 0 missed\n");
    for side in ["src", "dst"] {
        let [(frame, whole)] = &read(&pcap, &format!("{side} {}", a.ip()))[..] else {
            panic!("not one as {side}")
        };
        assert!(frame.len() == 40 && *whole > 40);
    }

    // A subport's frames come without their tag, and its parent's with it.
    let own = Station {
        mac: parse_mac(sub.text("mac_address")),
        ip: sub["fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap(),
    };
    let [out, back, beside] = [(own, far.station()), (far.station(), own), (own, b.station())]
        .map(|(from, to)| marked(from, to, "x"));
    let [of_subport, of_parent] = ["sub -c 2 udp", "a -c 4 udp"].map(|words| Capture::start(&lab, words));
    let mut link = far.eth0();
    [&with_vlan(&beside, 8), &beside, &with_vlan(&out, 7)].iter().for_each(|frame| a.eth0().send(frame));
    link.expect("the subport's frame", |frame| has_mark(frame, "x"));
    link.send(&back);
    assert_eq!(frames(&of_subport.finish(0).0, ""), [out.clone(), back.clone()]);
    assert_eq!(frames(&of_parent.finish(0).0, "vlan 7"), [with_vlan(&out, 7), with_vlan(&back, 7)]);

    let sent = samples(b.station(), neighbour.station());
    let ether = format!("ether src {} and not ether dst host ff:ff:ff:ff:ff:ff", b.port.text("mac_address"));
    let largest =
        (1..=12).map(|n| format!("portrange {}-{}", n * 8, n * 8 + 1)).collect::<Vec<_>>().join(" or ");
    let filters = [
        "tcp",
        "not udp and not ip6",
        "port 80",
        "udp dst port 83 or 443",
        "src portrange 83-40000",
        "icmp or icmp6 and ip",
        "sctp port 443",
        "host 10.1.0.99 || dst 2001:db8::8",
        "src net 10.1.0.8/32",
        "!(ip or arp) && dst net 2001:db8::8/127",
        "ip6 and tcp",
        &ether,
        &largest,
    ];
    let all = Capture::start(&lab, "b --seconds 2");
    let link = b.eth0();
    sent.iter().for_each(|frame| link.send(frame));
    let all = all.finish(0).0;
    let among_sent =
        |frames: Vec<Vec<u8>>| Vec::from_iter(frames.into_iter().filter(|frame| sent.contains(frame)));
    assert_eq!(among_sent(frames(&all, "")), sent);
    for some in filters.chunks(7) {
        let captures = Vec::from_iter(
            some.iter().map(|filter| Capture::start(&lab, &format!("b --seconds 3 {filter}"))),
        );
        sent.iter().for_each(|frame| link.send(frame));
        for (filter, capture) in some.iter().zip(captures) {
            let wanted = among_sent(frames(&all, filter));
            assert!(!wanted.is_empty() && wanted.len() < sent.len(), "{filter} decides nothing");
            assert_eq!(among_sent(frames(&capture.finish(0).0, "")), wanted, "{filter}");
        }
    }

    lab.deuteron("capture a port http").fails_with(&["\"http\"", "a port number"]);
    api.port(&network, json!({"name": "unbound"}));
    lab.deuteron("capture unbound").fails_with(&["not bound"]);
    let [unplugged, orphaned] = ["sub", "b"].map(|port| Capture::start(&lab, port));
    api.act(&api.list("trunk")[0], "remove_subports", json!({"sub_ports": [{"port_id": sub.id()}]}));
    lab.control("kill node2/agent");
    assert!(unplugged.finish(2).1.contains("has left its interface"));
    assert!(orphaned.finish(2).1.contains("agent has disconnected"));
}

#[test]
fn a_tenant_captures_only_its_own_guests_and_only_if_the_policy_allows() {
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy.yaml");
    std::fs::write(&policy, "{}").unwrap();
    let lab = Lab::up_with("--nodes 1", &format!("[oslo_policy]\npolicy_file = {}", policy.display()));
    let ours = lab.api.in_project("ours");
    let network = ours.network("vxlan", "10.1.0.0/24");
    ours.update(&network, json!({"shared": true}));
    let own = lab.boot("own", "node1", &ours.port(&network, json!({"name": "own"})));
    let visitor = lab.guest("visitor", "node1", &network);
    let ask = |project: &str, port: &str| {
        let url = format!("{}/deuteron/v1/capture?port={port}&filter=icmp&count=2", lab.api.url);
        let request = deuteron_lab::plain_http().build().unwrap().get(url);
        request.header("X-Project-Id", project).header("X-Roles", "member,reader").send().unwrap()
    };
    assert_eq!(ask("ours", "own").status(), 403);
    std::fs::write(&policy, "capture_packets: rule:admin_or_member").unwrap();
    lab.control("stop server1");
    lab.control("start server1");
    lab.settle();

    // A network's owner can read a visitor's port.
    assert_eq!(
        (ask("ours", visitor.port.id()).status(), ask("theirs", own.port.id()).status()),
        (reqwest::StatusCode::FORBIDDEN, reqwest::StatusCode::NOT_FOUND)
    );
    let [first, abandoned] = [(); 2].map(|()| ask("ours", "own"));
    assert_eq!(ask("ours", "own").status(), 429);
    drop(abandoned);
    wait_until("the abandoned capture has ended", || ask("ours", "own").status() == 200);
    own.ping(visitor.ip());
    let batches: Vec<Value> = first.text().unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(batches.iter().map(|batch| batch["frames"].as_array().unwrap().len()).sum::<usize>(), 2);
    assert_eq!(batches.last().unwrap()["end"], "finished");
}
