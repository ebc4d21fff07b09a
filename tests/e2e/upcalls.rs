//! What a guest can make `ovs-vswitchd` translate and cache is bounded, and an honest one is not held back.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Instant;

use deuteron_tests::frame::{Arp, BROADCAST, parse_mac, with_vlan};
use deuteron_tests::packet::{End, Path, TCP_SYN};
use deuteron_tests::site::{Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Guest, Host, Lab, Record, Value, json, wait_until};

const LIMIT: usize = 100;
/// Few enough for the sockets from which the userspace datapath reads.
const BURST: u32 = 50;

/// Whether `doctor` says `words` of the port.
pub fn is_throttled(lab: &Lab, port: &Record, words: &str) -> bool {
    let told: Value = serde_json::from_str(&lab.deuteron("doctor --json").stdout).unwrap();
    let mut findings = told["findings"].as_array().unwrap().iter().map(Value::to_string);
    findings.any(|finding| finding.contains(port.id()) && finding.contains(words))
}

struct Node {
    lab: Site,
    network: Record,
    neighbours: [Guest; 2],
}

impl Node {
    fn up(arguments: &str, limit: usize) -> Self {
        let lab =
            Site::on(Lab::up_with(arguments, &format!("[deuteron]\nupcalls_per_port = {limit}")), json!({}));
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
    fn flood<'a>(&'a self, from: &Host, frame: impl Fn(u32) -> Vec<u8> + 'a) -> impl FnMut(u32) + 'a {
        let (link, mut numbers) = (from.eth0(), 0..);
        move |bursts| {
            for _ in 0..bursts {
                numbers.by_ref().take(BURST as usize).for_each(|number| link.offer(&frame(number)));
                self.neighbours[0].ping(self.neighbours[1].ip());
            }
        }
    }

    /// Floods until `doctor` says `words` of the port. Then 5,000 more frames must cause few upcalls.
    #[track_caller]
    fn assert_throttled(&self, mut flood: impl FnMut(u32), culprit: &Record, words: &str) {
        self.wait_for_throttle(&mut flood, culprit, words);
        let (start, before) = (Instant::now(), self.misses());
        flood(100);
        let misses = self.misses() - before;
        // The meter starts with a second's worth, and the neighbours' flows may have to be cached again.
        let allowed = LIMIT as f64 * (start.elapsed().as_secs_f64() + 2.0);
        assert!(misses as f64 <= allowed, "{misses} upcalls in {:?}", start.elapsed());
    }

    #[track_caller]
    fn wait_for_throttle(&self, mut flood: impl FnMut(u32), culprit: &Record, words: &str) {
        wait_until(&format!("the agent tells of {words}"), || {
            flood(10);
            let log = self.lab.log("node1/agent.log");
            log.lines().any(|line| line.contains(culprit.id()) && line.contains(words))
        });
        wait_until("doctor tells of it", || is_throttled(&self.lab, culprit, words));
        self.settle();
    }

    /// How many packets have met a throttle's meter.
    fn metered(&self) -> usize {
        self.settle();
        let flows = self.throttles();
        flows
            .split("n_packets=")
            .skip(1)
            .map(|it| it.split(',').next().unwrap().parse::<usize>().unwrap())
            .sum()
    }

    #[track_caller]
    fn assert_connection_is_spared(&self, client: &Host, server: &Host, address: IpAddr) {
        let before = self.metered();
        // Far more packets than the meter lets through.
        client.exchange_tcp(server, address);
        let metered = self.metered() - before;
        assert!(metered < 30, "{metered} packets of one connection were metered");
    }

    /// The router's port on the external network, and the way to its IPv4 address from outside.
    fn gateway(&self, router: &Record) -> (Record, Path) {
        let is_gateway =
            |port: &Record| port["device_id"] == router.id() && port["network_id"] == self.lab.external.id();
        let port = self.lab.api.list("port").into_iter().find(is_gateway).unwrap();
        let upstream = parse_mac(self.lab.exec("outside", "cat /sys/class/net/eth0/address").trim());
        let own = End { mac: parse_mac(port.text("mac_address")), ip: gateway_ip(router).into() };
        (port, End { mac: upstream, ip: UPSTREAM.into() }.to(own))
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
    assert!(!heard.received().contains(&denied));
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
        heard.received().iter().filter(is_busys).count() >= 5_000
    });
    assert!(!node.throttles().contains("meter"));

    let ask = |number| Arp::request(scanner.station(), Ipv4Addr::from_bits(0x0b00_0000 + number)).to_frame();
    node.assert_throttled(node.flood(&scanner, ask), &scanner.port, "outside established connections");
    node.assert_connection_is_spared(&scanner, &peer, peer.ip().into());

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
    node.assert_throttled(node.flood(&open, from_new_mac), &open.port, "it sends");
}

/// A port on node1 that admits DNS and its own group, and an open port on node2.
fn target_and_sender(node: &Node, stateful: bool) -> (Guest, Guest) {
    let group = node.lab.api.create("security_group", json!({"stateful": stateful}));
    node.lab.api.rule(&group, json!({"protocol": "udp", "port_range_min": 53, "port_range_max": 53}));
    node.lab.api.rule(&group, json!({"remote_group_id": group.id()}));
    let target = node.guest("target", "node1", json!({"security_groups": [group.id()]}));
    let sender = node.guest("sender", "node2", json!({"port_security_enabled": false}));
    node.settle();
    (target, sender)
}

/// From a new address each time.
fn forged(path: Path) -> impl Fn(u32) -> Vec<u8> {
    move |number| {
        End { ip: Ipv4Addr::from_bits(0x0b00_0000 + number).into(), ..path.from }.to(path.to).udp(2000, 54)
    }
}

#[test]
fn what_another_node_sends_is_metered_where_the_receivers_rules_make_it_dear() {
    for stateful in [true, false] {
        let node = Node::up("--nodes 2", LIMIT);
        let (target, sender) = target_and_sender(&node, stateful);
        let member =
            node.guest("member", "node2", json!({"security_groups": target.port["security_groups"]}));
        let honest = path(&sender, &target);
        node.assert_throttled(node.flood(&sender, forged(honest)), &target.port, "that no rule allows");

        let mut heard = target.eth0();
        node.flood(&sender, |number| honest.udp(spread(number).0, 53))(10);
        let is_query = |frame: &&Vec<u8>| frame.get(36..38) == Some(&[0, 53]);
        wait_until("its service still gets every query", || {
            heard.received().iter().filter(is_query).count() >= 500
        });
        drop(heard);
        node.assert_connection_is_spared(&member, &target, target.ip().into());
        node.assert_connection_is_spared(&target, &member, member.ip().into());
    }
}

#[test]
fn so_is_what_it_broadcasts() {
    for stateful in [true, false] {
        let node = Node::up("--nodes 2", LIMIT);
        let (target, sender) = target_and_sender(&node, stateful);
        let to_all = path(&sender, &target).from.to(End { mac: BROADCAST, ip: Ipv4Addr::BROADCAST.into() });
        let words = if stateful { "that no rule allows" } else { "broadcast and multicast" };
        node.assert_throttled(node.flood(&sender, forged(to_all)), &target.port, words);
        let meters = node.throttles();
        let used = Vec::from_iter(
            meters.lines().filter(|line| line.contains("meter") && !line.contains("n_packets=0,")),
        );
        assert!(
            !used.is_empty() && used.iter().all(|line| line.contains("reg0=0xc00/0xc00")),
            "unicast has another meter: {meters}"
        );
    }
}

#[test]
fn a_guest_that_scans_ethertypes_is_cut_off_until_its_throttle_is_gone() {
    let node = Node::up("--nodes 1", LIMIT);
    let [scanner, peer] = ["scanner", "peer"].map(|name| node.guest(name, "node1", json!({})));
    node.settle();
    let to_peer = path(&scanner, &peer);
    let scan = |number| to_peer.ethernet(0x1000 + (number % 0x7000) as u16, &[0; 46]);
    node.assert_throttled(node.flood(&scanner, scan), &scanner.port, "too many ethertypes");
    assert!(!peer.reaches(scanner.ip()));
    let trace = node.lab.deuteron(&format!("trace {} {}", peer.port.id(), scanner.port.id())).stdout;
    assert!(trace.contains("too many ethertypes"), "{trace}");

    node.lab.control("kill node1/agent");
    node.lab.control("start node1/agent");
    peer.wait_to_reach(scanner.ip());
    assert!(!node.lab.exec("node1", "ip link show").contains("alias"));
}

/// A gateway may cause five times as many as a guest.
const GATEWAY_LIMIT: usize = LIMIT / 5;

#[test]
fn a_flood_of_pings_for_a_gateway_is_metered_and_its_guests_are_not() {
    let node = Node::up("--nodes 1", GATEWAY_LIMIT);
    let guest = node.lab.guest("guest", "node1", &node.lab.inside("vxlan", "10.1.0.0/24"));
    let ((port, path), outside) = (node.gateway(&node.lab.router), node.lab.outside());
    guest.wait_to_reach(UPSTREAM);
    let mut flood = node.flood(&outside, |_| path.echo_request());
    node.wait_for_throttle(&mut flood, &port, "answers itself");

    let (mut at_outside, start) = (outside.eth0(), Instant::now());
    flood(100);
    let answers = at_outside.received().iter().filter(|frame| frame[6..12] == path.to.mac).count();
    let allowed = LIMIT as f64 * (start.elapsed().as_secs_f64() + 1.0);
    assert!(answers > 0 && answers as f64 <= allowed, "{answers} answers in {:?}", start.elapsed());
    drop(at_outside);
    node.assert_connection_is_spared(&guest, &outside, UPSTREAM.into());
}

#[test]
fn a_scan_of_what_lies_behind_a_gateway_is_metered_and_established_connections_are_not() {
    let node = Node::up("--nodes 1", GATEWAY_LIMIT);
    let (api, outside) = (&node.lab.api, node.lab.outside());
    let upstream: IpAddr = "2001:db8:ffff::1".parse().unwrap();
    api.subnet(
        &node.lab.external,
        "2001:db8:ffff::/64",
        json!({"enable_dhcp": false, "gateway_ip": upstream}),
    );
    let router = node.lab.add_router();
    let network = node.lab.behind(&router, "vxlan", "10.1.0.0/24");
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    api.add_interface(&router, &api.subnet(&network, "2001:db8:0:1::/64", slaac));
    let guest = node.lab.guest("guest", "node1", &network);
    let (port, path) = node.gateway(&router);
    let fixed = port["fixed_ips"].as_array().unwrap().iter().map(|it| it["ip_address"].as_str().unwrap());
    let via = fixed.into_iter().find(|address| address.contains(':')).unwrap();
    node.lab.exec("outside", &format!("ip route add 2001:db8::/48 via {via}"));
    guest.wait_to_reach(upstream);

    let scan = |number: u32| {
        let ip = Ipv6Addr::from_bits(0x2001_0db8_0000_0001 << 64 | u128::from(number)).into();
        End { ip: upstream, ..path.from }.to(End { ip, ..path.to }).udp(2000, 54)
    };
    node.assert_throttled(node.flood(&outside, scan), &port, "routes or balances");
    node.assert_connection_is_spared(&guest, &outside, upstream);
    node.assert_connection_is_spared(&outside, &guest, guest.addresses().find(IpAddr::is_ipv6).unwrap());
}

#[test]
fn a_flood_of_connections_for_a_balancer_is_metered_at_its_gateway() {
    let node = Node::up("--nodes 1", GATEWAY_LIMIT);
    let (api, outside) = (&node.lab.api, node.lab.outside());
    let network = node.lab.inside("vxlan", "10.1.0.0/24");
    let balancer = api.create("loadbalancer", json!({"vip_subnet_id": network["subnets"][0]}));
    let listener = json!({"loadbalancer_id": balancer.id(), "protocol": "TCP", "protocol_port": 80});
    let listener = api.create("listener", listener);
    let pool = api.create(
        "pool",
        json!({"listener_id": listener.id(), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}),
    );
    let members = ["one", "two"].map(|name| {
        let member = node.lab.boot(name, "node1", &api.port(&network, json!({"security_groups": []})));
        api.create_in(&pool, "member", json!({"address": member.ip(), "protocol_port": 80}));
        member
    });
    let vip = api.list("port").into_iter().find(|port| port["id"] == balancer["vip_port_id"]).unwrap();
    let ((_, floating), (port, path)) = (node.lab.floating_ip(&vip), node.gateway(&node.lab.router));
    node.settle();
    let path = path.from.to(End { ip: floating.into(), ..path.to });
    let open = |number| path.tcp(spread(number).0, 80, TCP_SYN);
    node.assert_throttled(node.flood(&outside, open), &port, "routes or balances");
    drop(members);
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
    let (learned, vlan) =
        (|| node.lab.ovs_ofctl("node1", "dump-flows br-int table=34"), &network["provider:segmentation_id"]);
    node.lab.outside().eth0().send(&with_vlan(&frame(1 << 24), vlan.as_u64().unwrap() as u16));
    wait_until("a MAC from outside is learned", || learned().contains("dl_dst=02:00:01:00:00:00"));
    assert!(!learned().contains("dl_dst=02:00:00:00:00:"));
}
