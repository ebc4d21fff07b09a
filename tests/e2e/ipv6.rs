//! Real clients configure themselves, and IPv6 is routed inside and out.

use std::net::IpAddr;

use deuteron_tests::packet::End;
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Link, Record, json, wait_until};

const OUTSIDE: &str = "2001:db8:ffff::1";
const NODE_SERVICES: &str = "fe80::c633:64fe";
const ROUTER_ADVERTISEMENT: u8 = 134;

fn v6(guest: &Guest) -> IpAddr {
    guest.addresses().find(IpAddr::is_ipv6).unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn subnet(lab: &Lab, network: &Record, cidr: &str, mode: &str) -> Record {
    lab.api.subnet(network, cidr, json!({"ipv6_ra_mode": mode, "ipv6_address_mode": mode}))
}

/// A router advertisement's flags and its router lifetime.
fn advertisement(frame: &[u8]) -> Option<(u8, u16)> {
    let is_one = frame.len() >= 70 && frame[12..14] == [0x86, 0xdd] && frame[20] == 58;
    (is_one && frame[54] == ROUTER_ADVERTISEMENT)
        .then(|| (frame[59], u16::from_be_bytes([frame[60], frame[61]])))
}

#[test]
fn each_address_mode_is_routed_inside_and_out_even_without_the_server() {
    let site = Site::up();
    site.api.subnet(
        &site.external,
        "2001:db8:ffff::/64",
        json!({"enable_dhcp": false, "gateway_ip": OUTSIDE}),
    );
    let router = site.add_router();
    let gateway = router["external_gateway_info"]["external_fixed_ips"].as_array().unwrap().iter();
    let gateway =
        gateway.map(|fixed| ip(fixed["ip_address"].as_str().unwrap())).find(IpAddr::is_ipv6).unwrap();
    site.exec(
        "outside",
        &format!("ip route add 2001:db8::/48 via {gateway}; ip address add 2001:db8:1::1/128 dev lo"),
    );

    let dual = site.behind(&router, "vxlan", "10.0.0.0/24");
    let [second, third] = [(); 2].map(|()| site.api.create("network", json!({})));
    for (network, cidr, mode) in [
        (&dual, "2001:db8:0:1::/64", "slaac"),
        (&second, "2001:db8:0:2::/64", "dhcpv6-stateless"),
        (&third, "2001:db8:0:3::/64", "dhcpv6-stateful"),
    ] {
        site.interface(&router, "add", json!({"subnet_id": subnet(&site, network, cidr, mode).id()}));
    }
    let (slaac, neighbour) = (site.guest("slaac", "node1", &dual), site.guest("neighbour", "node3", &dual));
    let (stateless, stateful) =
        (site.guest("stateless", "node1", &second), site.guest("stateful", "node3", &third));
    let closed = site.boot("closed", "node2", &site.api.port(&third, json!({"security_groups": []})));
    for name in ["slaac", "stateless", "stateful", "closed"] {
        wait_until("a default route", || site.exec(name, "ip -6 route show default").contains("via fe80::"));
    }
    for name in ["stateless", "stateful"] {
        wait_until("DHCPv6 names the resolver", || {
            site.exec(name, "cat /etc/resolv.conf").contains(NODE_SERVICES)
        });
    }
    assert_eq!(site.exec("stateful", "ip -6 -oneline address show scope global").lines().count(), 1);

    let name = format!("host-{}", v6(&slaac)).replace(':', "-");
    assert!(site.exec("stateful", &format!("getent hosts {name}")).starts_with(&v6(&slaac).to_string()));

    let (outside, far) = (site.outside(), ip("2001:db8:1::1"));
    slaac.ping(neighbour.ip());
    slaac.ping(ip("2001:db8:0:1::"));
    for (from, to) in
        [(&slaac, &neighbour), (&slaac, &stateless), (&slaac, &stateful), (&stateful, &stateless)]
    {
        from.ping(v6(to));
        from.exchange_tcp(to, v6(to));
    }
    for guest in [&slaac, &stateful] {
        guest.wait_to_reach(far);
        let (_, accepted) = guest.connect(&outside, far);
        assert_eq!(accepted.peer_addr().unwrap().ip(), v6(guest));
        outside.exchange_tcp(guest, v6(guest));
    }
    assert!(!outside.reaches(v6(&closed)) && !slaac.reaches(v6(&closed)) && !closed.reaches(far));
    assert!(site.exec("slaac", "ip -6 neighbour show 2001:db8:0:1::").contains("router"));

    site.control("stop server1");
    for name in ["slaac", "stateless", "stateful", "outside"] {
        site.exec(name, "ip neighbour flush all");
    }
    slaac.ping(v6(&stateless));
    slaac.ping(v6(&stateful));
    stateful.ping(far);
    outside.ping(v6(&slaac));
}

#[test]
fn advertisements_come_on_request_and_unasked_and_follow_the_router() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.create("network", json!({"mtu": 1400}));
    let fields = json!({"ipv6_ra_mode": "slaac", "gateway_ip": "fd00::1"});
    let slaac = lab.api.subnet(&network, "fd00::/64", fields);
    let silent = lab.api.create("network", json!({}));
    lab.api.subnet(&silent, "fd00::/64", json!({"enable_dhcp": false}));
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node1", &silent));
    assert_eq!(lab.exec("a", "ip -6 route show default; cat /proc/sys/net/ipv6/conf/eth0/mtu"), "1400\n");
    let mut elsewhere = b.eth0();

    lab.exec("a", "echo 0 > /proc/sys/net/ipv6/conf/eth0/router_solicitations");
    let router = lab.api.create("router", json!({}));
    let interface = |verb| {
        let path = format!("/v2.0/routers/{}/{verb}_router_interface", router.id());
        assert_eq!(
            lab.api.request(reqwest::Method::PUT, &path, Some(json!({"subnet_id": slaac.id()}))).0,
            200
        );
    };
    let has_default_route = || !lab.exec("a", "ip -6 route show default").is_empty();
    let mut link = a.eth0();
    let from_router = |link: &mut Link| {
        link.received()
            .iter()
            .filter_map(|frame| advertisement(frame))
            .filter(|&(_, lifetime)| lifetime > 0)
            .count()
    };
    interface("add");
    wait_until("the advertisement is repeated unasked", || from_router(&mut link) >= 3);
    assert!(has_default_route());

    // The next one that nobody asks for is minutes away.
    let own = End { mac: deuteron_tests::frame::parse_mac(a.port.text("mac_address")), ip: v6(&a) };
    let all_routers = End { mac: [0x33, 0x33, 0, 0, 0, 2], ip: ip("ff02::2") };
    let mut link = a.eth0();
    link.send(&own.link_local().to(all_routers).icmp(133, 0, &[0; 4]));
    link.expect("an advertisement", |frame| advertisement(frame) == Some((0, u16::MAX)));

    lab.exec("a", "ip address add fd00::1/64 dev eth0");
    wait_until("the router defends its address", || lab.exec("a", "ip -6 address").contains("dadfailed"));

    interface("remove");
    wait_until("the guest gives up the router", || !has_default_route());
    assert!(elsewhere.received().iter().all(|frame| advertisement(frame).is_none()));
}

#[test]
fn a_vlans_guest_learns_the_tunnels_mtu_without_the_server() {
    let site = Site::on(Lab::up("--nodes 2 --physnets 2"), json!({}));
    let fields = json!({"enable_dhcp": false, "gateway_ip": OUTSIDE});
    let external = site.api.subnet(&site.external, "2001:db8:ffff::/64", fields);
    let addresses = json!([{"subnet_id": external.id(), "ip_address": "2001:db8:ffff::2"}]);
    let info = json!({"network_id": site.external.id(), "external_fixed_ips": addresses});
    site.api.update(&site.router, json!({"external_gateway_info": info}));
    site.exec("outside", "ip route add 2001:db8::/48 via 2001:db8:ffff::2");
    let network = site.vlan_on("physnet2", "10.1.0.0/24");
    site.api.add_interface(&site.router, &subnet(&site, &network, "2001:db8:0:1::/64", "slaac"));
    let far = site.guest("far", &site.gateways()[1], &network);
    site.settle();
    far.wait_to_reach(ip(OUTSIDE));

    site.control("kill server1");
    far.exchange_tcp(&site.outside(), ip(OUTSIDE));
    assert!(site.exec("far", &format!("ip route get {OUTSIDE}")).contains("mtu 1450"));
}
