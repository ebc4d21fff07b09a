//! Routers between the subnets of a cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use deuteron_tests::datagram::{IcmpError, IcmpKind};
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Lab, Link, Record, frame, json, wait_until};

const RED_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);
const BLUE_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 2, 0, 1);

fn send_mark(from: &Guest, to: Ipv4Addr, mark: &str) {
    from.udp((from.ip(), 0)).send_to(format!("<{mark}>").as_bytes(), (to, 9)).unwrap();
}

#[test]
fn packets_go_straight_between_the_subnets_of_one_router_and_no_others() {
    let site = Site::up();
    let (red, blue) = (site.inside("vxlan", "10.1.0.0/24"), site.inside("geneve", "10.2.0.0/24"));
    let twin_network = site.behind(&site.add_router(), "vxlan", "10.2.0.0/24");
    let a = site.guest("a", "node1", &red);
    let (near, far) = (site.guest("near", "node1", &blue), site.guest("far", "node3", &blue));
    let twin = site.guest("twin", "node1", &twin_network);
    assert_eq!(twin.ip(), near.ip());
    site.settle();
    for peer in [&near, &far] {
        assert_eq!(a.echo(peer.ip(), peer, peer.ip(), 100), a.ip());
        peer.exchange_tcp(&a, a.ip());
    }
    assert!(!twin.delivers(a.ip(), &a) && !a.delivers(twin.ip(), &twin));

    let (mut at_far, mut from_node2) = (far.eth0(), site.host("wire").link("node2-eth0"));
    send_mark(&a, far.ip(), "straight");
    Link::assert_delivered("straight", &mut [&mut at_far], &mut [&mut from_node2]);
    assert_eq!(at_far.expect("it", |frame| frame::has_mark(frame, "straight"))[22], 63, "the TTL");

    site.api.update(&site.router, json!({"admin_state_up": false}));
    site.settle();
    assert!(!a.delivers(near.ip(), &near) && !far.delivers(a.ip(), &a) && !a.reaches(RED_GATEWAY));
    near.ping(far.ip());
    site.api.update(&site.router, json!({"admin_state_up": true}));
    site.interface(&site.router, "remove", json!({"subnet_id": blue["subnets"][0]}));
    site.settle();
    site.wait_for_caches();
    a.ping(RED_GATEWAY);
    assert!(!a.delivers(near.ip(), &near) && !far.delivers(a.ip(), &a));

    let port = site.api.port(&blue, json!({"fixed_ips": [{"ip_address": BLUE_GATEWAY}]}));
    site.interface(&site.router, "add", json!({"port_id": port.id()}));
    site.settle();
    site.control("kill server1");
    for guest in [&a, &near, &far] {
        site.exec(&guest.name, "ip neighbour flush all");
    }
    a.ping(near.ip());
    far.ping(a.ip());
    far.ping(BLUE_GATEWAY);
}

#[test]
fn routers_answer_ping_and_report_errors() {
    let site = Site::up();
    let red = site.inside("vxlan", "10.1.0.0/24");
    let blue = site.inside("vxlan", "10.2.0.0/24");
    site.api.update(&blue, json!({"mtu": 1300}));
    let (near, far) = (site.guest("near", "node1", &blue), site.guest("far", "node3", &blue));
    let a = site.guest("a", "node1", &red);
    site.settle();
    a.ping(RED_GATEWAY);
    a.ping(BLUE_GATEWAY);
    far.ping(RED_GATEWAY);
    assert_eq!(a.icmp_error_for(RED_GATEWAY, 64, 10).kind, IcmpKind::PortUnreachable);
    for peer in [&near, &far] {
        // The request's fragments fit their own network, and must be cut again for the next.
        a.echo(peer.ip(), peer, peer.ip(), 4000);
        assert_eq!(
            a.icmp_error_for(peer.ip(), 1, 10),
            IcmpError { from: RED_GATEWAY, kind: IcmpKind::TtlExceeded }
        );
        assert_eq!(
            a.icmp_error_for(peer.ip(), 2, 1272),
            IcmpError { from: peer.ip(), kind: IcmpKind::PortUnreachable }
        );
        assert_eq!(
            a.icmp_error_for(peer.ip(), 64, 1273),
            IcmpError { from: RED_GATEWAY, kind: IcmpKind::TooBig(1300) }
        );
        assert!(site.exec("a", &format!("ip route get {}", peer.ip())).contains("mtu 1300"));
        peer.echo(a.ip(), &a, a.ip(), 4000);
    }
}

#[test]
fn extra_routes_share_their_traffic_among_next_hops() {
    let site = Site::up();
    let (red, blue) = (site.inside("vxlan", "10.1.0.0/24"), site.inside("vxlan", "10.2.0.0/24"));
    let behind = Ipv4Addr::new(10, 9, 0, 1);
    let hop = |name, node| {
        let port = site.api.port(&blue, json!({"allowed_address_pairs": [{"ip_address": "10.9.0.0/16"}]}));
        let guest = site.boot(name, node, &port);
        site.exec(name, &format!("ip address add {behind}/32 dev lo"));
        guest
    };
    let (a, near, far) = (site.guest("a", "node1", &red), hop("near", "node1"), hop("far", "node3"));
    let set_routes = |routes: &[(&str, &Guest)]| {
        let routes = routes.iter().map(|(prefix, hop)| json!({"destination": prefix, "nexthop": hop.ip()}));
        site.api.update(&site.router, json!({"routes": routes.collect::<Vec<_>>()}));
        site.settle();
    };
    assert!(!a.delivers(behind, &near) && !a.delivers(behind, &far));

    set_routes(&[("10.9.0.0/16", &near), ("10.9.0.0/16", &far)]);
    let (mut at_near, mut at_far) = (near.eth0(), far.eth0());
    (0..64).for_each(|_| send_mark(&a, behind, "shared"));
    wait_until("all have arrived", || at_near.count("shared") + at_far.count("shared") == 64);
    assert!(at_near.count("shared") > 0 && at_far.count("shared") > 0);

    set_routes(&[("10.9.0.0/16", &near), ("10.9.0.0/24", &far), ("10.0.0.0/8", &near)]);
    a.exchange_tcp(&far, behind);
    a.ping(far.ip());
    assert!(!a.delivers(behind, &near));
    set_routes(&[]);
    assert!(!a.delivers(behind, &near) && !a.delivers(behind, &far));
}

/// A subnet pool of all IPv4 addresses, in a new address scope.
pub fn scoped_pool(lab: &Lab) -> Record {
    let scope = lab.api.create("address_scope", json!({"ip_version": 4}));
    let fields = json!({"prefixes": ["10.0.0.0/8", "203.0.113.0/24"], "address_scope_id": scope.id()});
    lab.api.create("subnetpool", fields)
}

pub fn network_from(site: &Site, pool: &Record, cidr: &str) -> Record {
    let network = site.api.create("network", json!({}));
    let subnet = site.api.subnet(&network, cidr, json!({"subnetpool_id": pool.id()}));
    site.interface(&site.router, "add", json!({"subnet_id": subnet.id()}));
    network
}

#[test]
fn address_scopes_keep_interfaces_apart() {
    let site = Site::up();
    let (ours, theirs) = (scoped_pool(&site), scoped_pool(&site));
    let a = site.guest("a", "node1", &network_from(&site, &ours, "10.1.0.0/24"));
    let friend = site.guest("friend", "node3", &network_from(&site, &ours, "10.2.0.0/24"));
    let stranger = site.guest("stranger", "node1", &network_from(&site, &theirs, "10.3.0.0/24"));
    site.settle();
    a.ping(friend.ip());
    for guest in [&a, &friend] {
        assert!(!guest.delivers(stranger.ip(), &stranger) && !stranger.delivers(guest.ip(), guest));
    }
    site.api.update(&ours, json!({"address_scope_id": null}));
    site.api.update(&theirs, json!({"address_scope_id": null}));
    site.settle();
    stranger.ping(a.ip());
    stranger.ping(friend.ip());
}

#[test]
fn on_vlans_no_mac_comes_from_two_nodes() {
    let site = Site::on(Lab::up("--nodes 4 --compute-only 1"), json!({}));
    let (red, blue) = (site.inside("vlan", "10.1.0.0/24"), site.inside("vlan", "10.2.0.0/24"));
    let overlay = site.inside("vxlan", "10.3.0.0/24");
    let mut uplinks = site.uplinks();
    let places = [("node1", &red), ("node1", &blue), ("node2", &red), ("node3", &blue), ("node4", &overlay)];
    let boot = |(index, (node, network))| site.guest(&format!("guest{index}"), node, network);
    let guests: Vec<_> = places.into_iter().enumerate().map(boot).collect();
    site.settle();
    for guest in &guests {
        guest.ping(RED_GATEWAY);
        guest.ping(deuteron_tests::site::INTERNET);
        guests.iter().for_each(|peer| guest.ping(peer.ip()));
    }
    guests[0].exchange_tcp(&guests[3], guests[3].ip());
    guests[4].exchange_tcp(&guests[2], guests[2].ip());

    let mut senders = BTreeMap::<_, BTreeSet<_>>::new();
    for (node, link) in &mut uplinks {
        assert!(!link.received().is_empty(), "{node} sent nothing");
        for frame in link.received() {
            senders.entry(frame[6..12].to_vec()).or_default().insert(node.clone());
        }
    }
    senders.retain(|_, nodes| nodes.len() > 1);
    assert!(senders.is_empty(), "{senders:02x?}");
}
