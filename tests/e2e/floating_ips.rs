//! Floating IPs, on their guests' own nodes and on gateways.

use std::net::Ipv4Addr;

use deuteron_tests::datagram::{IcmpError, IcmpKind};
use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::site::{INTERNET, Site, gateway_ip};
use deuteron_tests::{Guest, QUIET, Repeater, json, wait_until};

#[test]
fn they_work_from_outside_and_inside_wherever_the_guest_is() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let elsewhere = site.behind(&site.add_router(), "vxlan", "10.1.0.0/24");
    let places = [
        ("node1", &network),
        ("node1", &network),
        ("node2", &network),
        ("node3", &network),
        ("node1", &elsewhere),
    ];
    let boot = |(index, (node, network))| {
        let guest = site.guest(&format!("guest{index}"), node, network);
        let (record, address) = site.floating_ip(&guest.port);
        (guest, record, address)
    };
    let all: Vec<_> = places.into_iter().enumerate().map(boot).collect();
    let plain = site.guest("plain", "node3", &network);
    site.settle();
    for (guest, record, address) in &all {
        eprintln!("to and from {}", guest.name);
        assert_eq!(record["status"], "ACTIVE");
        assert_eq!(guest.echo(INTERNET, &outside, INTERNET, 100), *address);
        outside.echo(*address, guest, guest.ip(), 100);
        outside.ping(*address);
        guest.exchange_tcp(&outside, INTERNET);
        assert_eq!(plain.echo(*address, guest, guest.ip(), 100), gateway_ip(&site.router));
        for (peer, _, peer_address) in &all {
            eprintln!("  from {}", peer.name);
            assert_eq!(peer.echo(*address, guest, guest.ip(), 100), *peer_address);
        }
    }
    let exits = [0, 2, 3].map(|index| site.exit_of(&all[index].0));
    assert_eq!(exits, ["node1", "node2", &site.exit_of(&plain)]);
    assert_eq!(all[0].0.echo(plain.ip(), &plain, plain.ip(), 100), all[0].0.ip());

    let closed = site.api.create("security_group", json!({}));
    for (guest, record, address) in [&all[0], &all[3]] {
        site.api.update(&guest.port, json!({"security_groups": [closed.id()]}));
        site.settle();
        assert!(!outside.delivers(*address, guest));
        guest.ping(INTERNET);
        site.api.update(&guest.port, json!({"security_groups": [site.api.open_group().id()]}));
        site.api.update(record, json!({"port_id": null}));
        site.settle();
        assert!(!outside.delivers(*address, guest) && !plain.delivers(*address, guest));
        assert_eq!(guest.echo(INTERNET, &outside, INTERNET, 100), gateway_ip(&site.router));
    }
}

#[test]
fn fragments_and_errors_cross_them() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    for node in ["node1", "node3"] {
        let guest = site.guest(&format!("on-{node}"), node, &network);
        let address = site.floating_ip(&guest.port).1;
        site.settle();
        guest.ping(INTERNET);
        outside.echo(address, &guest, guest.ip(), 4000);
        assert_eq!(
            outside.icmp_error_for(address, 64, 10),
            IcmpError { from: address, kind: IcmpKind::PortUnreachable }
        );
        assert_eq!(outside.icmp_error_for(address, 1, 10).kind, IcmpKind::TtlExceeded);
        assert_eq!(outside.icmp_error_for(address, 64, 1423).kind, IcmpKind::TooBig(1450));
        assert_eq!(
            guest.icmp_error_for(INTERNET, 2, 10),
            IcmpError { from: INTERNET, kind: IcmpKind::PortUnreachable }
        );
        guest.echo(INTERNET, &outside, INTERNET, 4000);
    }
}

#[test]
fn a_stream_follows_a_move_and_never_returns() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let nodes = ["node1", "node1", "node2", "node3", "node3", "node1"];
    let boot = |(index, node)| site.guest(&format!("guest{index}"), node, &network);
    let guests: Vec<_> = nodes.into_iter().enumerate().map(boot).collect();
    let (floating, address) = site.floating_ip(&guests[0].port);
    let socket = outside.udp((INTERNET, 5000));
    let stream = Repeater::start(move |_| drop(socket.send_to(b"<stream>", (address, 5000))));
    guests[0].eth0().expect_mark("stream");
    for pair in guests.windows(2) {
        let (mut at_outside, mut at_new) = (outside.eth0(), pair[1].eth0());
        let old_exit = site.exit_of(&pair[0]);
        site.api.update(&floating, json!({"port_id": pair[1].port.id()}));
        at_new.expect_mark("stream");
        site.settle();
        let mut at_old = pair[0].eth0();
        stream.let_run();
        assert_eq!(at_old.count("stream"), 0, "at {}", pair[0].name);
        if site.exit_of(&pair[1]) != old_exit {
            let announces = |arp: Arp| arp.sender.ip == address && arp.target.ip == address;
            at_outside.expect("the announcement", |frame| Arp::parse(frame).is_some_and(announces));
        }
    }
}

/// Does to two guests what keepalived would, with or without a MAC that moves with the address.
fn follows_the_master(virtual_mac: Option<&str>) {
    let site = Site::up();
    let (network, other) = (site.inside("vxlan", "10.1.0.0/24"), site.inside("vxlan", "10.2.0.0/24"));
    let shared = Ipv4Addr::new(10, 1, 0, 100);
    let reserved = site.api.port(&network, json!({"fixed_ips": [{"ip_address": shared}]}));
    let floating = site.floating_ip(&reserved).1;
    let mut pair = json!({"ip_address": shared});
    if let Some(mac) = virtual_mac {
        pair["mac_address"] = mac.into();
    }
    let member = |name, node| {
        site.boot(name, node, &site.api.port(&network, json!({"allowed_address_pairs": [pair]})))
    };
    let (left, right) = (member("left", "node1"), member("right", "node3"));
    let (peer, routed) = (site.guest("peer", "node2", &network), site.guest("routed", "node2", &other));
    let outside = site.outside();
    site.settle();
    assert_eq!(site.api.show(&reserved)["status"], "DOWN");

    let (take, give_up) = match virtual_mac {
        None => {
            (format!("ip address add {shared}/32 dev eth0"), format!("ip address del {shared}/32 dev eth0"))
        }
        Some(mac) => {
            let take = format!(
                "echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore
                 ip link add vrrp link eth0 address {mac} up type macvlan mode bridge
                 ip address add {shared}/32 dev vrrp
                 ip route add default via 10.1.0.1 dev vrrp onlink table 9
                 ip route add 10.1.0.0/24 dev vrrp table 9
                 ip rule add from {shared} table 9"
            );
            (take, "ip link del vrrp; ip rule del table 9".into())
        }
    };
    let serves = |master: &Guest, backup: &Guest| {
        site.exec(&master.name, &take);
        let station = Station { mac: virtual_mac.map_or(master.station().mac, frame::parse_mac), ip: shared };
        let (mut at_master, mut at_backup) = (master.eth0(), backup.eth0());
        let announcement = Arp::request(station, shared);
        at_master.send(&announcement.to_frame());
        at_backup.expect("the announcement", |frame| Arp::parse(frame).as_ref() == Some(&announcement));
        std::thread::sleep(QUIET);
        let mut heard = at_master.received().iter().filter_map(|frame| Arp::parse(frame));
        assert_eq!(heard.find(|arp| arp.sender.ip == shared), None);

        for (client, dialled) in
            [(&*peer, shared), (&routed, shared), (&outside, floating), (&routed, floating)]
        {
            wait_until(&format!("{} finds {dialled}", client.name), || client.delivers(dialled, master));
            client.echo(dialled, master, shared, 100);
            assert!(!client.delivers(dialled, backup));
        }
        site.exec(&master.name, &give_up);
    };
    serves(&left, &right);
    serves(&right, &left);
}

#[test]
fn one_on_an_unbound_port_follows_the_master() {
    follows_the_master(None);
}

#[test]
fn one_on_an_unbound_port_follows_a_virtual_mac() {
    follows_the_master(Some("00:00:5e:00:01:07"));
}
