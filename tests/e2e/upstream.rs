//! Where the external subnet names no IPv6 gateway, routers follow the advertisements of the router outside.

use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use deuteron_tests::frame::{mac_text, parse_mac};
use deuteron_tests::packet::End;
use deuteron_tests::site::Site;
use deuteron_tests::{Daemon, Guest, Host, Lab, Postgres, QUIET, Record, json, wait_for, wait_until};
use reqwest::Method;

use crate::restarts::assert_no_flow_written_since;

/// An address of `outside` that only a default route leads to.
const FAR: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xeeee, 0, 0, 0, 0, 1));
const HIGH: u8 = 0x08;
const MEDIUM: u8 = 0;

/// A guest of the project `ours` behind `router`, to which `outside` has a route by the gateway's link-local address.
fn guest_behind(site: &Site, router: &Record, node: &str) -> Guest {
    let ours = site.api.in_project("ours");
    let network = ours.create("network", json!({}));
    let fields = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    ours.add_interface(router, &ours.subnet(&network, "2001:db8:1::/64", fields));
    let way_back = gateway_of(site, router).ip;
    site.exec(
        "outside",
        &format!("ip address add {FAR}/128 dev lo; ip route add 2001:db8:1::/64 via {way_back} dev eth0"),
    );
    let guest = site.boot("a", node, &ours.port(&network, json!({"name": "a"})));
    wait_until("a default route", || site.exec("a", "ip -6 route show default").contains("via fe80::"));
    guest
}

fn router(site: &Site) -> Record {
    let fields = json!({"external_gateway_info": {"network_id": site.external.id()}});
    site.api.in_project("ours").create("router", fields)
}

fn gateway_of(site: &Site, router: &Record) -> End {
    let path = format!("/v2.0/ports?device_id={}&device_owner=network:router_gateway", router.id());
    link_local(site.api.get(&path)["ports"][0]["mac_address"].as_str().unwrap())
}

fn link_local(mac: &str) -> End {
    End::ALL_NODES.with_mac(parse_mac(mac)).link_local()
}

/// `outside`, with one more link-local address.
fn outside_at(site: &Site, address: &str) -> End {
    site.exec("outside", &format!("ip address add {address}/64 dev eth0 nodad"));
    link_local(site.exec("outside", "cat /sys/class/net/eth0/address").trim()).at(address)
}

fn advertise(host: &Host, from: End, preference: u8, seconds: u16) {
    let body = [&[64, preference][..], &seconds.to_be_bytes(), &[0; 8]].concat();
    host.eth0().send(&from.to(End::ALL_NODES).icmp(134, 0, &body));
}

fn trace(site: &Site) -> String {
    site.deuteron(&format!("trace a {FAR}")).stdout
}

/// The next hop that the switches have, as a trace reads it from them.
fn next_hop(site: &Site) -> Option<IpAddr> {
    let text = trace(site);
    text.split_once("by its default route via ")?.1.split_once(", which advertises itself")?.0.parse().ok()
}

#[track_caller]
fn advertise_until_taken(site: &Site, host: &Host, from: End, preference: u8) {
    let attempt = || {
        advertise(host, from, preference, 1800);
        next_hop(site)
    };
    wait_for(attempt, Some(from.ip));
}

#[test]
fn the_default_route_follows_advertisements_and_outlasts_the_servers() {
    let postgres = Postgres::install();
    let lab = Lab::up(&format!("--nodes 2 --compute-only 1 --servers 2 --database {}", postgres.url()));
    let site = Site::on(lab, json!({}));
    let (outside, mut at_outside) = (site.outside(), site.outside().eth0());
    let subnet = site.api.subnet(
        &site.external,
        "2001:db8:ffff::/64",
        json!({"enable_dhcp": false, "gateway_ip": null}),
    );
    at_outside.expect("a solicitation", |frame| {
        frame.len() > 54 && (frame[20], frame[54], frame[6]) == (58, 133, 0xfa)
    });
    let a = guest_behind(&site, &router(&site), "node2");
    wait_until("a trace says why there is no way out", || {
        trace(&site).contains("heard no router advertise itself")
    });

    let mut command = site.parts.command("outside", "dnsmasq").unwrap();
    command.args(["--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--interface=eth0"]);
    command.args(["--dhcp-range=2001:db8:ffff::,ra-only", "--ra-param=eth0,600,1800"]);
    let advertiser = Daemon::start(&mut command, site.dir().join("dnsmasq.txt"));
    a.wait_to_reach(FAR);
    a.exchange_tcp(&outside, FAR);
    let first = link_local(site.exec("outside", "cat /sys/class/net/eth0/address").trim());
    assert_eq!(next_hop(&site), Some(first.ip));
    site.deuteron(&format!("trace a {FAR}")).succeeds();
    site.deuteron(&format!("trace {FAR} a")).succeeds();

    // With nobody to tell them again, the servers still know.
    drop(advertiser);
    site.settle();
    let (flows, since) = (site.all_flows(), Instant::now());
    site.control("kill server1");
    site.control("kill server2");
    a.ping(FAR);
    site.control("start server2");
    site.control("start server1");
    site.settle();
    assert_eq!(site.all_flows(), flows);
    assert_no_flow_written_since(&site, since);

    // A newcomer takes over only if it is preferred, or once the first withdraws.
    let (equal, better) = (outside_at(&site, "fe80::1"), outside_at(&site, "fe80::2"));
    advertise(&outside, equal, MEDIUM, 1800);
    advertise_until_taken(&site, &outside, better, HIGH);
    advertise(&outside, better, HIGH, 0);
    wait_for(|| next_hop(&site), Some(first.ip));
    advertise(&outside, first, MEDIUM, 0);
    wait_for(|| next_hop(&site), Some(equal.ip));
    a.wait_to_reach(FAR);

    // It still answers for its address, so only its lifetime ends the route.
    wait_until("the lifetime ends", || {
        // A change that closely follows another is ignored, and the router is asked again.
        advertise(&outside, equal, MEDIUM, 1);
        let next = Instant::now() + Duration::from_secs(3);
        std::iter::repeat_with(|| trace(&site).contains("heard no router"))
            .take_while(|&ended| ended || Instant::now() < next)
            .any(|ended| ended)
    });
    a.wait_to_lose(FAR);

    advertise_until_taken(&site, &outside, better, HIGH);
    site.api.update(&subnet, json!({"gateway_ip": "fe80::1"}));
    wait_until("the subnet's gateway wins", || trace(&site).contains("by its default route via fe80::1\n"));
    a.wait_to_reach(FAR);
}

#[test]
fn a_configured_gateway_serves_whatever_is_advertised() {
    let site = Site::on(Lab::up_with("--nodes 1", "[DEFAULT]\nipv6_gateway = fe80::1"), json!({}));
    let (outside, router) = (site.outside(), router(&site));
    let (a, real) = (guest_behind(&site, &router, "node1"), outside_at(&site, "fe80::1"));
    advertise(&outside, outside_at(&site, "fe80::2"), HIGH, 1800);
    a.wait_to_reach(FAR);
    a.exchange_tcp(&outside, FAR);
    site.settle();
    let told = trace(&site);
    assert!(told.contains("by its default route via fe80::1\n"), "{told}");

    // Nor can a tenant's open port claim it, plainly or with options that the switch cannot read.
    let fields = json!({"port_security_enabled": false, "project_id": "theirs"});
    let rogue = site.boot("rogue", "node1", &site.api.port(&site.external, fields));
    site.settle();
    let (mut at_outside, own) = (outside.eth0(), link_local(rogue.port.text("mac_address")));
    let option = [&[2, 1][..], &own.mac].concat();
    let target = "fe80::1".parse::<Ipv6Addr>().unwrap().octets();
    for to in [End::ALL_NODES, gateway_of(&site, &router)] {
        for options in [option.clone(), option.repeat(2)] {
            rogue.eth0().send(&own.to(to).icmp(136, 0, &[&[0x20, 0, 0, 0][..], &target, &options].concat()));
        }
    }
    rogue.eth0().send(&real.to(End::ALL_NODES).udp_with(9, 9, b"<forged>"));
    rogue.eth0().send(&own.to(End::ALL_NODES).udp_with(9, 9, b"<rogue>"));
    at_outside.expect_mark("rogue");
    assert_eq!(at_outside.count("forged"), 0);
    let is_claim = |frame: &[u8]| frame.len() > 54 && frame[6..12] == own.mac && frame[54] == 136;
    assert!(!at_outside.received().iter().any(|frame| is_claim(frame)));
    site.settle();
    a.ping(FAR);

    // The gateway has no address that leaves the link, and must still report the narrower network.
    let address = a.port["fixed_ips"][0]["ip_address"].as_str().unwrap();
    let learned =
        format!("ping -c 1 -W 1 -s 1452 -I {FAR} {address} || true; ip route get {address} from {FAR}");
    wait_until("the sender learns the MTU", || site.exec("outside", &learned).contains("mtu 1450"));
}

/// The external network has no IPv6 subnet at all, so the gateway has only its link-local address.
#[test]
fn no_tenants_guest_can_pass_for_the_router_outside() {
    let site = Site::on(Lab::up("--nodes 2"), json!({}));
    let (outside, router) = (site.outside(), router(&site));
    let (a, real) = (guest_behind(&site, &router, "node1"), outside_at(&site, "fe80::1"));
    advertise_until_taken(&site, &outside, real, MEDIUM);
    a.wait_to_reach(FAR);
    site.deuteron(&format!("trace {FAR} a")).succeeds();
    let request =
        deuteron_lab::plain_http().build().unwrap().post(format!("{}/deuteron/v1/trace", site.api.url));
    let request = request.header("X-Project-Id", "ours").header("X-Roles", "member");
    let told = request.json(&json!({"from": "a", "to": FAR})).send().unwrap().text().unwrap();
    assert!(told.contains("via fe80::1, which advertises") && told.contains("leaves the cloud"), "{told}");

    let open = |name: &str, node, project: &str| {
        let fields = json!({"port_security_enabled": false, "project_id": project});
        site.boot(name, node, &site.api.port(&site.external, fields))
    };
    let (mut at_outside, gateway) = (outside.eth0(), gateway_of(&site, &router));
    let secured = site.api.port(&site.external, json!({"project_id": "theirs"}));
    let secured = site.boot("secured", "node1", &secured);
    site.settle();
    advertise(&secured, link_local(secured.port.text("mac_address")), HIGH, 1801);
    advertise(&secured, real, HIGH, 0);
    for rogue in [open("rogue1", "node1", "theirs"), open("rogue2", "node2", "theirs")] {
        site.settle();
        let own = link_local(rogue.port.text("mac_address"));
        let (stranger, impostor) = (own.with_mac([2, 0, 0, 0, 0, 9]), real.with_mac(own.mac));
        for from in [own, stranger, impostor, real] {
            advertise(&rogue, from, HIGH, 1801);
            advertise(&rogue, from, HIGH, 0);
        }
        for to in [End::ALL_NODES, gateway] {
            rogue.eth0().send(&impostor.to(to).neighbour_advertisement(impostor));
        }
        rogue.eth0().send(&real.to(End::ALL_NODES).udp_with(9, 9, b"<forged>"));
        rogue.eth0().send(&stranger.to(End::ALL_NODES).udp_with(
            9,
            9,
            format!("<{}>", rogue.name).as_bytes(),
        ));
        at_outside.expect_mark(&rogue.name);
        // The same from a tenant's host on the physical network, which no flow can stop.
        advertise(&outside, own, HIGH, 1801);
        outside.eth0().send(&real.to(End::ALL_NODES).neighbour_advertisement(impostor));
    }
    std::thread::sleep(QUIET);
    assert_eq!(at_outside.count("forged"), 0);
    assert!(
        at_outside.received().iter().all(|frame| frame.len() < 55 || (frame[20], frame[54]) != (58, 134))
    );
    site.settle();
    assert_eq!(next_hop(&site), Some(real.ip));
    a.ping(FAR);

    let mac = mac_text(real.mac);
    let port =
        json!({"port": {"network_id": site.external.id(), "project_id": "theirs", "mac_address": mac}});
    assert_eq!(site.api.request(Method::POST, "/v2.0/ports", Some(port)).0, 409);

    // The network's owner may run the router as a guest.
    let appliance = open("appliance", "node2", site.external.text("project_id"));
    let route = format!("ip route add 2001:db8:1::/64 via {} dev eth0", gateway.ip);
    site.exec("appliance", &format!("ip address add {FAR}/128 dev lo; {route}"));
    site.exec("outside", &format!("ip address del {FAR}/128 dev lo"));
    advertise_until_taken(&site, &appliance, link_local(appliance.port.text("mac_address")), HIGH);
    a.wait_to_reach(FAR);
    site.deuteron(&format!("trace a {FAR}")).succeeds();
}
