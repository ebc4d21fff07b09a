//! Each project has a share of what a node's guests have in common, and inherits nothing from another.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use deuteron_lab::Datapath;
use deuteron_tests::frame::{Arp, Station, parse_mac};
use deuteron_tests::packet::{End, Path};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Guest, Host, Lab, dhcp, json, wait_for, wait_until};

use crate::upcalls::is_throttled;

const ANY: (Ipv4Addr, u16) = (Ipv4Addr::UNSPECIFIED, 0);

fn number(lab: &Lab, command: &str) -> u64 {
    lab.exec("node1", command).trim().parse().unwrap()
}

/// The limit of each zone that has one, but for the host's.
fn limits(lab: &Lab) -> BTreeMap<u16, u64> {
    let entry = |line: &str| -> Option<(u16, u64)> {
        let (zone, rest) = line.strip_prefix("zone=")?.split_once(",limit=")?;
        Some((zone.parse().ok()?, rest.split(',').next()?.parse().ok()?))
    };
    lab.exec("node1", "ovs-appctl dpctl/ct-get-limits")
        .lines()
        .filter_map(entry)
        .filter(|&(zone, _)| zone != 0)
        .collect()
}

/// Behind a router of its own.
fn guest_of(site: &Site, project: &str) -> Guest {
    let api = site.api.in_project(project);
    let network = api.create("network", json!({}));
    let router = api.create("router", json!({"external_gateway_info": {"network_id": site.external.id()}}));
    api.add_interface(&router, &api.subnet(&network, "10.9.0.0/24", json!({})));
    site.boot(project, "node1", &api.create("port", json!({"network_id": network.id()})))
}

#[test]
fn no_project_fills_the_conntrack_table_and_nothing_leaves_untranslated() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let open = json!({"port_security_enabled": false, "security_groups": []});
    let greedy = site.boot("greedy", "node1", &site.api.port(&site.inside("vxlan", "10.1.0.0/24"), open));
    let (quiet, outside) = (guest_of(&site, "quiet"), site.outside());
    // Four zones for each port, and two for each router.
    wait_for(|| limits(&site).len(), 12);
    if site.parts.datapath() == Datapath::Kernel {
        // The size of the kernel's table is the whole machine's, and so not this test's to change.
        let size = number(&site, "cat /proc/sys/net/netfilter/nf_conntrack_max");
        return assert!((size / 4..=size / 4 * 3).contains(&limits(&site).values().sum()));
    }
    site.exec("node1", "ovs-appctl dpctl/ct-set-maxconns 1600");
    wait_until("the limits follow the table's size", || limits(&site).values().sum::<u64>() <= 1200);
    greedy.wait_to_reach(INTERNET);

    let (mut at_outside, entries) = (outside.eth0(), || number(&site, "ovs-appctl dpctl/ct-get-nconns"));
    let refused = || {
        let flow = site.ovs_ofctl("node1", "dump-flows br-int table=81,reg2=0x130000/0xff0000");
        flow.split_once("n_packets=").unwrap().1.split(',').next().unwrap().parse::<u64>().unwrap()
    };
    wait_until("the greedy guest has its share, and is refused more", || {
        let socket = greedy.udp(ANY);
        (1000..1200).for_each(|port| drop(socket.send_to(b"new", (INTERNET, port))));
        let is_untranslated = |frame: &Vec<u8>| frame.get(26..30) == Some(&greedy.ip().octets());
        assert!(!at_outside.received().iter().any(is_untranslated));
        entries() > 200 && refused() > 0
    });
    assert!(entries() <= 600);
    wait_until("doctor names the router", || {
        let socket = greedy.udp(ANY);
        (1000..1200).for_each(|port| drop(socket.send_to(b"new", (INTERNET, port))));
        site.deuteron("doctor").stdout.contains("New connections of router")
    });
    (0..10).for_each(|_| _ = quiet.echo(INTERNET, &outside, INTERNET, 100));
}

#[test]
fn a_router_that_comes_while_the_agent_is_away_has_a_limit_and_the_host_has_none() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let network = site.api.show(&site.api.network("vxlan", "10.1.0.0/24"));
    let greedy =
        site.boot("greedy", "node1", &site.api.port(&network, json!({"port_security_enabled": false})));
    wait_for(|| limits(&site).len(), 6);
    site.control("stop node1/agent");
    site.interface(&site.add_router(), "add", json!({"subnet_id": network["subnets"][0]}));
    greedy.wait_to_reach(INTERNET);

    let shown = site.exec("node1", "ovs-appctl dpctl/ct-get-limits zone=0");
    let mut numbers =
        shown.split("limit=").skip(1).map(|it| it.split([',', '\n']).next().unwrap().parse().unwrap());
    let (default, hosts): (usize, usize) = numbers.next().zip(numbers.next()).unwrap();
    assert!((1..1000).contains(&default) && [0, u32::MAX as usize].contains(&hosts), "{shown}");
    let (mut at_outside, socket) = (site.outside().eth0(), greedy.udp(ANY));
    for burst in 0..40 {
        (0..50).for_each(|port| drop(socket.send_to(b"new", (INTERNET, 1000 + 50 * burst + port))));
        // The router answers in turn, so the burst has been dealt with.
        greedy.ping(Ipv4Addr::new(10, 1, 0, 1));
    }
    let left = at_outside.received().iter().filter(|frame| frame.get(42..45) == Some(b"new")).count();
    assert!((1..=default).contains(&left), "{left} connections were opened");
}

#[test]
fn the_table_grows_with_the_nodes_projects() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let is_userspace = site.parts.datapath() == Datapath::Userspace;
    if is_userspace {
        site.exec("node1", "ovs-appctl dpctl/ct-set-maxconns 20000");
    }
    let gateway = json!({"external_gateway_info": {"network_id": site.external.id()}});
    (0..32).for_each(|project| {
        drop(site.api.in_project(&format!("p{project}")).create("router", gateway.clone()))
    });
    // The kernel's table is the whole machine's, which a node in a namespace may not change.
    let told = if is_userspace { "the conntrack table now takes" } else { "let the conntrack table take" };
    wait_until("the agent acts", || site.log("node1/agent.log").contains(told));
    if is_userspace {
        wait_until("the limits follow", || limits(&site).values().sum::<u64>() > 100_000);
        assert!(
            limits(&site).values().sum::<u64>() < number(&site, "ovs-appctl dpctl/ct-get-maxconns") / 4 * 3
        );
    }
}

/// Sends more first fragments than Linux's or Open vSwitch's store takes by default, even at the metered rate.
/// Meanwhile `client` and `server` must lose no large datagram.
fn flood_with_fragments(from: &Host, path: Path, client: &Guest, server: &Guest) {
    let (link, mut ids) = (from.eth0(), (0..=u16::MAX).cycle());
    for _ in 0..120 {
        // Their datagrams are far enough apart to stay within their own share.
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(25) {
            ids.by_ref().take(50).for_each(|id| link.send(&path.fragments(id, 2)[0]));
            client.ping(server.ip());
        }
        client.echo(server.ip(), server, server.ip(), 4000);
    }
}

#[test]
fn one_projects_unfinished_datagrams_leave_room_for_anothers() {
    let lab = Lab::up("--nodes 1");
    let pair = |project: &str, cidr| {
        let api = lab.api.in_project(project);
        let network = api.create("network", json!({}));
        api.subnet(&network, cidr, json!({}));
        let port = || api.create("port", json!({"network_id": network.id()}));
        [1, 2].map(|number| lab.boot(&format!("{project}{number}"), "node1", &port()))
    };
    let ([greedy, peer], [client, server]) = (pair("greedy", "10.0.0.0/24"), pair("quiet", "10.9.0.0/24"));
    lab.settle();
    lab.wait_for_caches();

    let end = |guest: &Guest| End { mac: guest.station().mac, ip: guest.ip().into() };
    flood_with_fragments(&greedy, end(&greedy).to(end(&peer)), &client, &server);
    if lab.parts.datapath() == Datapath::Userspace {
        let is_told = |guest: &Guest| is_throttled(&lab, &guest.port, "unfinished");
        assert!(is_told(&greedy) && !is_told(&peer) && !is_told(&client));
    }
}

#[test]
fn unfinished_datagrams_from_outside_leave_room_for_those_between_guests() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let network = site.inside("vxlan", "10.1.0.0/24");
    let [target, peer] = ["target", "peer"].map(|name| site.guest(name, "node1", &network));
    let ((_, floating), outside) = (site.floating_ip(&target.port), site.outside());
    outside.wait_to_reach(floating);
    site.settle();
    site.wait_for_caches();

    let mac = |script: &str| parse_mac(site.exec("outside", script).trim());
    let upstream = End { mac: mac("cat /sys/class/net/eth0/address"), ip: UPSTREAM.into() };
    let to = End { mac: mac(&format!("ip neighbour show {floating} | cut -d' ' -f5")), ip: floating.into() };
    flood_with_fragments(&outside, upstream.to(to), &target, &peer);
    if site.parts.datapath() == Datapath::Userspace {
        assert!(is_throttled(&site, &target.port, "to and from outside"));
    }
}

#[test]
fn a_slots_zones_are_emptied_though_the_server_crashes() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let network = site.inside("vxlan", "10.1.0.0/24");
    let guest = site.guest("guest", "node1", &network);
    let (_, floating) = site.floating_ip(&guest.port);
    site.settle();
    let outside = site.outside();
    wait_until("the floating IP works", || outside.delivers(floating, &guest));
    wait_for(|| guest.services_v4().dns_by_udp("example.test.", "AXFR"), "Refused");
    let zones = || {
        let table = site.exec("node1", "ovs-appctl dpctl/dump-conntrack");
        let zone = |line: &str| line.split(',').find_map(|it| it.strip_prefix("zone=")?.parse::<u16>().ok());
        Vec::from_iter(table.lines().filter_map(zone))
    };
    let slot = zones().into_iter().find(|zone| zone >> 14 == 1).unwrap() & 0x3fff;
    let is_empty = || zones().iter().all(|zone| zone & 0x3fff != slot);
    assert!(zones().contains(&slot) && zones().contains(&(0x8000 | slot)));

    site.api.update(&guest.port, json!({"binding:host_id": ""}));
    let occupant = format!("dump-flows br-int table=91,reg1={slot}/0xffff");
    wait_until("the port has left", || !site.ovs_ofctl("node1", &occupant).contains("note"));
    site.control("kill server1");
    // The agent would flush them too, a little later.
    site.control("stop node1/agent");
    assert!(site.is_flushing("node1") || is_empty());
    site.control("start server1");
    site.control("start node1/agent");
    wait_until("the slot is open again", || !site.is_flushing("node1"));
    assert!(is_empty());
}

#[test]
fn a_stranger_can_neither_use_up_a_guests_packet_ins_nor_claim_an_address() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let guest = site.guest("guest", "node1", &site.inside("vxlan", "10.1.0.0/24"));
    let (_, floating) = site.floating_ip(&guest.port);
    let fields = json!({"port_security_enabled": false, "project_id": "theirs"});
    let rogue = site.boot("rogue", "node1", &site.api.port(&site.external, fields));
    site.settle();
    let outside = site.outside();
    let (mut at_outside, own) = (outside.eth0(), rogue.station());

    let unused = Ipv4Addr::new(203, 0, 113, 250);
    let claim = |ip| Arp::request(Station { ip, ..own }, unused).to_frame();
    for taken in [UPSTREAM, floating, gateway_ip(&site.router)] {
        let mut odd = claim(taken);
        odd[15] = 6;
        [claim(taken), odd].iter().for_each(|frame| rogue.eth0().send(frame));
    }
    rogue.eth0().send(&claim(own.ip));
    at_outside.expect("its own claim", |frame| frame.starts_with(&claim(own.ip)));
    let is_forged = |frame: &Vec<u8>| {
        frame[6..12] == own.mac && frame[12..14] == [8, 6] && frame[28..32] != own.ip.octets()
    };
    assert!(!at_outside.received().iter().any(is_forged));

    // Each of these would get an ICMP error from the controller.
    let socket = outside.udp(ANY);
    socket.set_ttl(1).unwrap();
    let dropping = || {
        let stats = site.ovs_ofctl("node1", "meter-stats br-int");
        let meters = stats.split("meter:").skip(1).filter(|meter| !meter.contains("0: packet_count:0 "));
        Vec::from_iter(meters.map(|meter| meter.split(' ').next().unwrap().parse::<u32>().unwrap() >> 28))
    };
    wait_until("the flood is metered", || {
        (0..5000).for_each(|_| drop(socket.send_to(b"late", (floating, 9))));
        !dropping().is_empty()
    });
    assert_eq!(dropping(), [5], "only the project's meter for reports drops");
    dhcp::ask4(&guest, &[]);
}
