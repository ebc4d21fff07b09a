//! What a guest can make `ovs-vswitchd` translate and cache is bounded, and an honest one is not held back.

use std::net::Ipv4Addr;
use std::time::Instant;

use deuteron_tests::frame::{Arp, BROADCAST};
use deuteron_tests::packet::{End, Path};
use deuteron_tests::{Guest, Lab, Record, Value, json, wait_until};

const LIMIT: usize = 100;
/// Few enough for the sockets from which the userspace datapath reads.
const BURST: u32 = 50;

struct Node {
    lab: Lab,
    network: Record,
    neighbours: [Guest; 2],
}

impl Node {
    fn up(arguments: &str, limit: usize) -> Self {
        let lab = Lab::up_with(arguments, &format!("[deuteron]\nupcalls_per_port = {limit}"));
        let [network, other] = ["10.0.0.0/24", "10.9.0.0/24"].map(|cidr| lab.api.network("vxlan", cidr));
        let neighbours = ["left", "right"].map(|name| lab.guest(name, "node1", &other));
        Self { lab, network, neighbours }
    }

    fn guest(&self, name: &str, node: &str, fields: Value) -> Guest {
        self.lab.boot(name, node, &self.lab.api.port(&self.network, fields))
    }

    fn settle(&self) {
        self.lab.settle();
        self.lab.wait_for_caches();
    }

    fn misses(&self) -> usize {
        let shown = self.lab.exec("node1", "ovs-appctl dpctl/show");
        shown.split_once("missed:").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }

    fn throttles(&self) -> String {
        self.lab.ovs_ofctl("node1", "dump-flows br-int table=7")
    }

    /// Returns what sends some bursts of numbered frames. The neighbours must lose no ping meanwhile.
    fn flood<'a>(&'a self, from: &Guest, frame: impl Fn(u32) -> Vec<u8> + 'a) -> impl FnMut(u32) + 'a {
        let (link, mut numbers) = (from.eth0(), 0..);
        move |bursts| {
            for _ in 0..bursts {
                numbers.by_ref().take(BURST as usize).for_each(|number| link.send(&frame(number)));
                self.neighbours[0].ping(self.neighbours[1].ip());
            }
        }
    }

    /// Floods until `doctor` says `words` of the port. Then 5,000 more frames must cause few upcalls.
    #[track_caller]
    fn assert_throttled(&self, mut flood: impl FnMut(u32), culprit: &Guest, words: &str) {
        wait_until(&format!("the agent has {words} metered"), || {
            flood(10);
            let log = self.lab.log("node1/agent.log");
            log.lines().any(|line| line.contains(culprit.port.id()) && line.contains(words))
        });
        wait_until("doctor tells of it", || {
            let told = self.lab.deuteron("doctor").stdout;
            told.lines().any(|line| line.contains(culprit.port.id()) && line.contains(words))
        });
        self.settle();
        let (start, before) = (Instant::now(), self.misses());
        flood(100);
        let misses = self.misses() - before;
        // The meter starts with a second's worth, and the neighbours' flows may have to be cached again.
        let allowed = LIMIT as f64 * (start.elapsed().as_secs_f64() + 2.0);
        assert!(misses as f64 <= allowed, "{misses} upcalls in {:?}", start.elapsed());
    }
}

fn path(from: &Guest, to: &Guest) -> Path {
    let end = |guest: &Guest| End { mac: guest.station().mac, ip: guest.ip().into() };
    end(from).to(end(to))
}

fn spread(number: u32) -> (u16, u16) {
    let ports = number.wrapping_mul(0x9e37_79b1);
    ((ports >> 16) as u16 | 1024, ports as u16 | 1024)
}

#[test]
fn a_scan_through_a_firewall_or_a_group_causes_few_flows() {
    let node = Node::up("--nodes 1", 0);
    let api = &node.lab.api;
    let group = api.create("security_group", json!({}));
    api.rule(&group, json!({"protocol": "udp", "port_range_min": 53, "port_range_max": 53}));
    api.rule(&group, json!({"protocol": "udp", "port_range_min": 1000, "port_range_max": 50_000}));
    let scanner = node.guest("scanner", "node1", json!({}));
    let target = node.guest("target", "node1", json!({"security_groups": [group.id()]}));
    let deny = |number: usize| {
        json!({
            "protocol": "udp", "action": "deny",
            "source_port": "1:1023", "destination_port": format!("{}:1023", 1 + number),
            "source_ip_address": format!("10.0.0.0/{}", 1 + number % 24),
            "destination_ip_address": format!("10.0.0.0/{}", 8 + number / 24),
        })
    };
    // The last rule lies in the policy's second part.
    let rules = (0..95).map(deny).chain([json!({"action": "allow"})]);
    let rules = Vec::from_iter(rules.map(|rule| api.create("firewall_rule", rule)["id"].clone()));
    let policy = api.create("firewall_policy", json!({"firewall_rules": rules}));
    let (id, ports) = (policy.id(), [scanner.port.id(), target.port.id()]);
    api.create(
        "firewall_group",
        json!({"ingress_firewall_policy_id": id, "egress_firewall_policy_id": id, "ports": ports}),
    );
    node.settle();
    let flows = node.lab.flows("node1")["br-int"].len();
    assert!(flows < 1_200, "{flows} flows");

    let (path, mut heard, before) = (path(&scanner, &target), target.eth0(), node.misses());
    node.flood(&scanner, |number| path.udp(spread(number).0, spread(number).1))(60);
    let misses = node.misses() - before;
    assert!(misses < 600, "3,000 connections caused {misses} upcalls");

    let (denied, allowed) = (path.udp(999, 1010), path.udp(1024, 1010));
    [&denied, &allowed].into_iter().for_each(|frame| scanner.eth0().send(frame));
    heard.expect("what the last rule allows", |frame| frame == allowed);
    assert!(!heard.heard().contains(&denied));
}

#[test]
fn a_guest_that_causes_many_upcalls_is_metered_and_a_busy_one_is_not() {
    let node = Node::up("--nodes 1", LIMIT);
    let [busy, scanner, peer] = ["busy", "scanner", "peer"].map(|name| node.guest(name, "node1", json!({})));
    let open = node.guest("open", "node1", json!({"port_security_enabled": false}));
    node.settle();

    let (to_peer, mut heard) = (path(&busy, &peer), peer.eth0());
    node.flood(&busy, |number| to_peer.udp(spread(number).0, 53))(100);
    let is_busys = |frame: &&Vec<u8>| frame[6..12] == busy.station().mac && frame[12..14] == [8, 0];
    wait_until("all 5,000 connections have opened", || {
        heard.heard().iter().filter(is_busys).count() >= 5_000
    });
    assert!(!node.throttles().contains("meter"));

    let ask = |number| Arp::request(scanner.station(), Ipv4Addr::from_bits(0x0b00_0000 + number)).to_frame();
    node.assert_throttled(node.flood(&scanner, ask), &scanner, "outside established connections");
    // Far more packets than the meter lets through.
    scanner.exchange_tcp(&peer, peer.ip());
    let metered = || -> usize {
        let flows = node.throttles();
        flows.split_once("n_packets=").unwrap().1.split(',').next().unwrap().parse().unwrap()
    };
    node.settle();
    let before = metered();
    scanner.exchange_tcp(&peer, peer.ip());
    node.settle();
    assert!(metered() - before < 30, "{} packets of one connection were metered", metered() - before);

    let from_new_mac = |number: u32| {
        let to = [&[2, 1][..], &number.to_be_bytes()].concat();
        [
            if number.is_multiple_of(2) { &BROADCAST[..] } else { &to },
            &[2, 0],
            &number.to_be_bytes(),
            &[0x88, 0xb5],
            &[0; 46],
        ]
        .concat()
    };
    node.assert_throttled(node.flood(&open, from_new_mac), &open, "it sends");
}

#[test]
fn what_another_node_sends_is_metered_where_the_receivers_rules_make_it_dear() {
    let node = Node::up("--nodes 2", LIMIT);
    let group = node.lab.api.create("security_group", json!({}));
    node.lab.api.rule(&group, json!({"protocol": "udp", "port_range_min": 53, "port_range_max": 53}));
    node.lab.api.rule(&group, json!({"remote_group_id": group.id()}));
    let target = node.guest("target", "node1", json!({"security_groups": [group.id()]}));
    let sender = node.guest("sender", "node2", json!({"port_security_enabled": false}));
    node.settle();

    let honest = path(&sender, &target);
    let forged = |number| {
        let from = End { ip: Ipv4Addr::from_bits(0x0b00_0000 + number).into(), ..honest.from };
        from.to(honest.to).udp(2000, 54)
    };
    node.assert_throttled(node.flood(&sender, forged), &target, "that no rule allows");

    let mut heard = target.eth0();
    node.flood(&sender, |number| honest.udp(spread(number).0, 53))(10);
    let is_query = |frame: &&Vec<u8>| frame.get(36..38) == Some(&[0, 53]);
    wait_until("its service still gets every query", || heard.heard().iter().filter(is_query).count() >= 500);
}

#[test]
fn a_guests_changing_macs_are_not_learned() {
    let node = Node::up("--nodes 1", 0);
    let network = node.lab.api.network("vlan", "10.5.0.0/24");
    let open =
        node.lab.boot("open", "node1", &node.lab.api.port(&network, json!({"port_security_enabled": false})));
    node.settle();
    let frame =
        |number: u32| [&BROADCAST[..], &[2, 0], &number.to_be_bytes(), &[0x88, 0xb5], &[0; 46]].concat();
    node.flood(&open, frame)(4);
    assert!(!node.lab.ovs_ofctl("node1", "dump-flows br-int table=34").contains("dl_dst=02:00:00:00:00:"));
}
