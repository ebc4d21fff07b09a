//! The way out through a router's gateway nodes.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use deuteron_tests::datagram::{IcmpError, IcmpKind};
use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::site::{INTERNET, Site, UPSTREAM, gateway_ip};
use deuteron_tests::{Lab, Link, json, wait_until};

use crate::routing::{network_from, scoped_pool};

#[test]
fn snat_hides_guests_until_it_is_switched_off() {
    let site = Site::up();
    let (network, other_router) = (site.inside("vxlan", "10.1.0.0/24"), site.add_router());
    let guests = ["node1", "node2", "node3"].map(|node| site.guest(&format!("on-{node}"), node, &network));
    let twin = site.guest("twin", "node3", &site.behind(&other_router, "vxlan", "10.1.0.0/24"));
    let (outside, public) = (site.outside(), gateway_ip(&site.router));
    site.exec("outside", &format!("ip route add 10.1.0.0/24 via {public}"));
    site.settle();
    outside.ping(public);
    for guest in &guests {
        assert_eq!(guest.echo(INTERNET, &outside, INTERNET, 100), public);
        guest.ping(UPSTREAM);
        guest.ping(public);
        guest.exchange_tcp(&outside, INTERNET);
        assert!(!outside.delivers(guest.ip(), guest) && !outside.delivers(public, guest));
    }
    assert_eq!(twin.echo(INTERNET, &outside, INTERNET, 100), gateway_ip(&other_router));
    assert_ne!(site.exit_of(&twin), site.exit_of(&guests[2]), "two routers share one of two gateways");

    let info = json!({"network_id": site.external.id(), "enable_snat": false});
    site.api.update(&site.router, json!({"external_gateway_info": info}));
    site.settle();
    for guest in &guests {
        assert_eq!(guest.echo(INTERNET, &outside, INTERNET, 100), guest.ip());
        outside.exchange_tcp(guest, guest.ip());
    }
    site.api.update(&site.router, json!({"external_gateway_info": null}));
    site.settle();
    assert!(!guests[0].delivers(INTERNET, &outside) && !guests[2].delivers(INTERNET, &outside));
    twin.ping(INTERNET);
}

#[test]
fn fragments_and_errors_cross_snat() {
    let site = Site::up();
    let network = site.inside("vxlan", "10.1.0.0/24");
    let guests = ["node1", "node2", "node3"].map(|node| site.guest(&format!("on-{node}"), node, &network));
    let outside = site.outside();
    site.settle();
    for guest in &guests {
        guest.ping(INTERNET);
        guest.echo(INTERNET, &outside, INTERNET, 4000);
        assert_eq!(guest.icmp_error_for(INTERNET, 1, 10).kind, IcmpKind::TtlExceeded);
        assert_eq!(
            guest.icmp_error_for(INTERNET, 2, 10),
            IcmpError { from: INTERNET, kind: IcmpKind::PortUnreachable }
        );
    }
    for guest in &guests {
        // A reply that fits the external network, but not the guest's.
        site.exec("outside", "ip route flush cache");
        let (client, server) = (guest.udp((guest.ip(), 0)), outside.udp((INTERNET, 0)));
        client.send_to(b"hello", server.local_addr().unwrap()).unwrap();
        let source = server.recv_from(&mut [0; 16]).unwrap().1;
        server.send_to(&[0; 1472], source).unwrap();
        let route = || site.exec("outside", &format!("ip route get {}", source.ip()));
        wait_until("outside has learned the MTU", || route().contains("mtu 1450"));
    }
}

#[test]
fn a_vlans_full_sized_packets_are_told_of_the_tunnel_to_the_gateway() {
    let site = Site::on(Lab::up("--nodes 2 --physnets 2"), json!({}));
    let network = site.vlan_on("physnet2", "10.1.0.0/24");
    let [active, standby] = site.gateways().try_into().unwrap();
    let [near, far] =
        [("near", &active), ("far", &standby)].map(|(name, node)| site.guest(name, node, &network));
    let outside = site.outside();
    site.settle();
    for guest in [&near, &far] {
        guest.ping(INTERNET);
        guest.echo(INTERNET, &outside, INTERNET, 4000);
    }
    assert_eq!(near.icmp_error_for(INTERNET, 64, 1472).kind, IcmpKind::PortUnreachable);
    assert_eq!(far.icmp_error_for(INTERNET, 64, 1422).kind, IcmpKind::PortUnreachable);
    assert_eq!(far.icmp_error_for(INTERNET, 64, 1423).kind, IcmpKind::TooBig(1450));
    site.control("kill server1");
    site.exec("far", "ip route flush cache");
    far.exchange_tcp(&outside, INTERNET);
    site.control("start server1");

    // A gateway that lacks the VLAN needs a tunnel for the replies too.
    let config = site.dir().join(&active).join("agent.ini");
    site.exec(&active, &format!("sed -i s/physnet2/physnet9/ {}", config.display()));
    site.api.delete(&near.port);
    site.control(&format!("stop {active}/agent"));
    site.control(&format!("start {active}/agent"));
    Lab::settle(&site);
    far.wait_to_reach(INTERNET);
    far.echo(INTERNET, &outside, INTERNET, 4000);
    let (client, server) = (far.udp((far.ip(), 0)), outside.udp((INTERNET, 0)));
    client.send_to(b"hello", server.local_addr().unwrap()).unwrap();
    let source = server.recv_from(&mut [0; 16]).unwrap().1;
    server.send_to(&[0; 1472], source).unwrap();
    let route = || site.exec("outside", &format!("ip route get {}", source.ip()));
    wait_until("outside has learned the MTU", || route().contains("mtu 1450"));
}

#[test]
fn a_subnet_in_the_external_scope_is_not_translated() {
    let lab = Lab::up("--nodes 3 --compute-only 1");
    let pool = scoped_pool(&lab);
    let site = Site::on(lab, json!({"subnetpool_id": pool.id()}));
    let routed = site.guest("routed", "node3", &network_from(&site, &pool, "10.1.0.0/24"));
    let hidden = site.guest("hidden", "node3", &site.inside("vxlan", "10.2.0.0/24"));
    let (outside, public) = (site.outside(), gateway_ip(&site.router));
    site.exec("outside", &format!("ip route add 10.0.0.0/8 via {public}"));
    site.settle();
    assert_eq!(routed.echo(INTERNET, &outside, INTERNET, 100), routed.ip());
    assert_eq!(hidden.echo(INTERNET, &outside, INTERNET, 100), public);
    outside.ping(routed.ip());
    assert!(!outside.delivers(hidden.ip(), &hidden));
}

#[test]
fn outside_neighbours_are_followed_and_aged() {
    let site = Site::up();
    let network = site.inside("vxlan", "10.1.0.0/24");
    let (shared, direct) = (site.guest("shared", "node3", &network), site.guest("direct", "node1", &network));
    site.floating_ip(&direct.port);
    let passing = Ipv4Addr::new(203, 0, 113, 200);
    site.exec("outside", &format!("ip address add {passing}/24 dev eth0"));
    site.settle();
    shared.ping(passing);
    let is_known =
        || site.deuteron("topology export --format json").succeeds().contains(&passing.to_string());
    wait_until("the neighbour is stored", is_known);
    site.exec("outside", &format!("ip address del {passing}/24 dev eth0"));

    for (last, announces) in [(1, true), (2, false)] {
        direct.ping(INTERNET);
        shared.ping(INTERNET);
        site.exec("outside", &format!("ip link set eth0 address 02:00:00:00:11:0{last}"));
        if announces {
            let station = Station { mac: [2, 0, 0, 0, 0x11, last], ip: UPSTREAM };
            site.outside().eth0().send(&Arp::request(station, UPSTREAM).to_frame());
        }
        shared.wait_to_reach(INTERNET);
        direct.wait_to_reach(INTERNET);
    }
    wait_until("the silent neighbour is forgotten", || !is_known());
}

#[test]
fn outside_neighbours_are_kept_while_the_gateways_cannot_ask_for_them() {
    let site = Site::up();
    let guest = site.guest("direct", "node1", &site.inside("vxlan", "10.1.0.0/24"));
    site.floating_ip(&guest.port);
    let host = Ipv4Addr::new(203, 0, 113, 200);
    site.exec("outside", &format!("ip address add {host}/24 dev eth0"));
    site.settle();
    [INTERNET, host].into_iter().for_each(|address| guest.ping(address));
    let stored = || site.deuteron("topology export --format json").succeeds();
    wait_until("the neighbour is stored", || stored().contains(&host.to_string()));

    let mut uplinks = site.uplinks();
    uplinks.iter().for_each(|(node, _)| site.set_upstream(node, false));
    uplinks.iter_mut().for_each(|(_, link)| drop(link.take()));
    let mut probes = Vec::new();
    wait_until("the probes go on past the third", || {
        let requests = uplinks.iter_mut().flat_map(|(_, link)| link.take()).filter_map(|it| Arp::parse(&it));
        probes.extend(requests.filter(|it| !it.sender.ip.is_unspecified()).map(|it| it.target.ip));
        probes.iter().filter(|&&it| it == host).count() > 3
    });
    site.control("kill server1");
    site.set_upstream("node1", true);
    [INTERNET, host].into_iter().for_each(|address| guest.wait_to_reach(address));
}

#[test]
fn five_hundred_routers_share_an_external_network() {
    let site = Site::up();
    site.api.subnet(&site.external, "198.19.0.0/22", json!({"enable_dhcp": false}));
    site.exec("outside", "ip address add 198.19.0.1/22 dev eth0");
    let mut routers: Vec<_> = (1..500).map(|_| site.add_router()).collect();
    let guest = site.guest("a", "node3", &site.behind(&routers[498], "vxlan", "10.1.0.0/24"));
    routers.push(site.router.clone());
    let on_external = |name, node| site.guest(name, node, &site.external);
    let (first, second) = (on_external("first", "node1"), on_external("second", "node2"));
    site.settle();

    let (mut at_outside, mut at_first, mut at_second) = (site.outside().eth0(), first.eth0(), second.eth0());
    let mac = frame::parse_mac(site.exec("outside", "cat /sys/class/net/eth0/address").trim());
    let upstream = Station { mac, ip: UPSTREAM };
    at_outside.send(&frame::marked(upstream, Station::EVERYONE, "to all"));
    Link::assert_delivered("to all", &mut [&mut at_first, &mut at_second], &mut []);
    // A few at a time, since a switch's receive queue is short.
    for some in routers.chunks(20) {
        let asked: BTreeSet<_> = some.iter().map(gateway_ip).collect();
        asked.iter().for_each(|&address| at_outside.send(&Arp::request(upstream, address).to_frame()));
        for address in asked {
            let answers = |arp: Arp| arp.is_reply && arp.sender.ip == address;
            at_outside.expect("a router's answer", |frame| Arp::parse(frame).is_some_and(answers));
        }
    }
    guest.wait_to_reach(INTERNET);
    for node in ["node1", "node2", "node3"] {
        let log = site.log(&format!("{node}/ovs-vswitchd.log"));
        assert!(!log.contains("resubmit actions") && !log.contains("translation depth"), "{log}");
    }
}
