//! A node that serves a floating IP does not know other routers' addresses, and must reach them anyway.

use std::net::Ipv4Addr;

use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::site::{Site, gateway_ip};
use deuteron_tests::{Guest, Lab, Link, QUIET, Record, json, wait_until};

/// node1 is the only gateway. Behind two routers, there is a guest with a floating IP on node2 and on node3.
fn two_routers() -> (Site, [(Guest, Ipv4Addr); 2]) {
    let lab = Lab::up_with("--nodes 3", "[DEFAULT]\nmax_l3_agents_per_router = 1\n");
    let is_other = |agent: &Record| agent["host"] != "node1" && agent["agent_type"] == "Open vSwitch agent";
    let others: Vec<_> = lab.api.list("agent").into_iter().filter(is_other).collect();
    let enable = |lab: &Lab, is_up: bool| {
        others.iter().for_each(|agent| drop(lab.api.update(agent, json!({"admin_state_up": is_up}))));
    };
    enable(&lab, false);
    let site = Site::on(lab, json!({}));
    let networks =
        [site.inside("vxlan", "10.1.0.0/24"), site.behind(&site.add_router(), "vxlan", "10.2.0.0/24")];
    enable(&site, true);
    let guests = [("a", "node2", &networks[0]), ("b", "node3", &networks[1])].map(|(name, node, network)| {
        let guest = site.boot(name, node, &site.api.port(network, json!({"name": name})));
        let address = site.floating_ip(&guest.port).1;
        (guest, address)
    });
    site.settle();
    (site, guests)
}

/// Sends one datagram, which must arrive once. Returns the nodes that put it on the physical network.
fn exits(site: &Site, from: &Guest, address: Ipv4Addr, mut to: Link, mark: &str) -> Vec<String> {
    let mut uplinks = site.uplinks();
    from.udp((from.ip(), 0)).send_to(format!("<{mark}>").as_bytes(), (address, 9)).unwrap();
    Link::assert_delivered(mark, &mut [&mut to], &mut []);
    uplinks.retain_mut(|(_, link)| link.count(mark) > 0);
    uplinks.into_iter().map(|(node, _)| node).collect()
}

#[test]
fn another_routers_address_is_reached_through_the_gateway_and_then_straight() {
    let (site, [(a, a_address), (b, b_address)]) = two_routers();
    let story = site.deuteron(&format!("trace a {b_address}")).succeeds();
    assert!(story.contains("node1 takes it out as the gateway") && story.contains("only until"), "{story}");

    site.deuteron(&format!("trace b {}", gateway_ip(&site.router))).succeeds();

    site.control("kill server1");
    assert_eq!(exits(&site, &a, b_address, b.eth0(), "no server"), ["node1"]);
    assert_eq!(a.echo(b_address, &b, b.ip(), 100), a_address);
    b.ping(gateway_ip(&site.router));
    b.ping(a_address);

    site.control("start server1");
    site.settle();
    assert_eq!(exits(&site, &a, b_address, b.eth0(), "first"), ["node1"]);
    let mut round = 0;
    wait_until("packets go straight", || {
        round += 1;
        exits(&site, &a, b_address, b.eth0(), &format!("round {round}")) == ["node2"]
    });

    assert_eq!(b.echo(a_address, &a, a.ip(), 4000), b_address);

    let stranger = Station { mac: [2, 0, 0, 0, 0, 0x66], ip: b_address };
    site.outside().eth0().send(&Arp::request(stranger, b_address).to_frame());
    std::thread::sleep(QUIET);
    site.settle();
    assert_eq!(exits(&site, &a, b_address, b.eth0(), "after the claim"), ["node2"]);
    assert!(!site.deuteron("topology export --format json").succeeds().contains("02:00:00:00:00:66"));
}

#[test]
fn an_outside_host_gets_the_first_packet_once_with_or_without_a_gateway() {
    let (site, [(a, _), (b, b_address)]) = two_routers();
    let first_packet_arrives = |host: u8| {
        let address = Ipv4Addr::new(203, 0, 113, host);
        site.exec("outside", &format!("ip address add {address}/24 dev eth0"));
        assert_eq!(exits(&site, &a, address, site.outside().eth0(), &format!("to {host}")), ["node2"]);
    };
    first_packet_arrives(201);
    site.control("kill node1");
    first_packet_arrives(202);
    wait_until("the other floating IP is reached", || a.delivers(b_address, &b));
}

#[test]
fn a_forged_floating_ip_gets_no_detour() {
    let (site, [(a, a_address), (b, b_address)]) = two_routers();
    let network = site.api.list("network").into_iter().find(|it| a.port["network_id"] == it.id()).unwrap();
    let open = site.boot("open", "node2", &site.api.port(&network, json!({"port_security_enabled": false})));
    site.settle();
    site.exec("open", &format!("ip address add {a_address}/32 dev lo"));
    let mut at_b = b.eth0();
    open.udp((a_address, 0)).send_to(b"<forged>", (b_address, 9)).unwrap();
    let heard = at_b.expect("the datagram", |frame| frame::has_mark(frame, "forged"));
    assert_eq!(heard[26..30], gateway_ip(&site.router).octets());
}

#[test]
fn a_guest_on_the_external_network_finds_routers_addresses() {
    let (site, [(a, a_address), (b, b_address)]) = two_routers();
    let direct = site.boot("direct", "node2", &site.api.port(&site.external, json!({"name": "direct"})));
    site.settle();
    direct.ping(gateway_ip(&site.router));
    for (guest, address) in [(&a, a_address), (&b, b_address)] {
        assert_eq!(direct.echo(address, guest, guest.ip(), 100), direct.ip());
        site.deuteron(&format!("trace direct {address}")).succeeds();
    }
}
