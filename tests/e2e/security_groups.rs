//! Security groups pass what their rules allow, and nothing else.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use deuteron_tests::packet::{End, Path, TCP_ACK, TCP_SYN};
use deuteron_tests::{Guest, QUIET, Record, TIMEOUT, Value, json};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, connect, setsockopt, socket, sockopt,
};
use reqwest::Method;

use crate::filtering::{Case, Site, check_both, check_fragmented, dropped, ends, passes, paths};

fn in_groups(groups: &[&Record]) -> Value {
    json!({"security_groups": groups.iter().map(|group| group.id()).collect::<Vec<_>>()})
}

fn ports(direction: &str, protocol: &str, min: u16, max: u16) -> Value {
    json!({"direction": direction, "protocol": protocol, "port_range_min": min, "port_range_max": max})
}

fn with(mut rule: Value, field: &str, value: &str) -> Value {
    rule[field] = value.into();
    rule
}

fn verdict(allowed: bool, what: &'static str, frame: Vec<u8>) -> Case {
    if allowed { passes(what, frame) } else { dropped(what, frame) }
}

fn protocols_ports_and_prefixes(stateful: bool) {
    let site = Site::up();
    let (api, group) = (&site.lab.api, site.empty_group(json!({"stateful": stateful})));
    // The two directions use different numbers, so that neither can pass for the other.
    let directions = [("ingress", 1000, "vrrp", 112), ("egress", 3000, "253", 253)];
    for (direction, base, protocol, _) in directions {
        site.rules(&group, ports(direction, "tcp", base + 1, base + 300));
        site.rules(&group, ports(direction, "17", base + 500, base + 500));
        site.rules(&group, json!({"direction": direction, "protocol": protocol}));
        api.rule(&group, ports(direction, "udp", base + 504, base + 504));
        for (ethertype, prefix) in [("IPv4", "10.0.0.13/30"), ("IPv6", "2001:db8::13/127")] {
            let rule = with(ports(direction, "udp", base + 600, base + 600), "remote_ip_prefix", prefix);
            api.rule(&group, with(rule, "ethertype", ethertype));
        }
    }
    for (direction, code) in [("ingress", 0), ("egress", 1)] {
        api.rule(&group, ports(direction, "icmp", 8, code));
        api.rule(&group, with(ports(direction, "icmp", 128, code), "ethertype", "IPv6"));
    }
    let (subject, peers) = site.subject_and_peers(in_groups(&[&group]));

    for peer in &peers {
        let ways = [(peer, &subject), (&subject, peer)];
        for ((from, to), (direction, base, _, protocol)) in ways.into_iter().zip(directions) {
            check_both(from, to, |path| {
                let syn = |port| path.tcp(40_000, port, TCP_SYN);
                vec![
                    dropped("below the range", syn(base)),
                    passes("the range's start", syn(base + 1)),
                    passes("its middle", syn(base + 137)),
                    passes("its end", syn(base + 300)),
                    dropped("above it", syn(base + 301)),
                    dropped("the other direction's range", syn(4100 - base)),
                    dropped("a source port in the range", path.tcp(base + 2, 9, TCP_SYN)),
                    dropped("UDP in TCP's range", path.udp(40_000, base + 1)),
                    passes("UDP", path.udp(40_000, base + 500)),
                    dropped("TCP to UDP's port", syn(base + 500)),
                    verdict(path.to.ip.is_ipv4(), "a rule for IPv4", path.udp(40_000, base + 504)),
                    verdict(peer.name == "far", "a rule with a prefix", path.udp(40_000, base + 600)),
                    passes("a protocol without ports", path.ip(protocol, b"test")),
                    dropped("another protocol", path.ip(254, b"test")),
                    verdict(direction == "ingress", "ICMP with code 0", path.echo_request()),
                    dropped(
                        "another ICMP type",
                        path.icmp(if path.to.ip.is_ipv4() { 13 } else { 139 }, 0, &[0; 16]),
                    ),
                ]
            });
            for path in paths(from, to) {
                check_fragmented(from, to, path, (42_000, base + 500), true);
                check_fragmented(from, to, path, (42_000, base + 501), false);
            }
        }

        let request = |path: Path| path.udp(41_000, 1500);
        // With a socket there, the guest itself sends no error.
        let _sockets = ends(&subject).map(|end| subject.udp((end.ip, 1500)));
        check_both(peer, &subject, |path| vec![passes("a request", request(path))]);
        check_both(&subject, peer, |path| {
            vec![
                verdict(stateful, "its reply", path.udp(1500, 41_000)),
                verdict(stateful, "an error about it", path.unreachable(&request(path.back()))),
                dropped("a reply to nothing", path.udp(1500, 41_001)),
                dropped("a TCP reply to nothing", path.tcp(1001, 41_001, TCP_SYN | TCP_ACK)),
                dropped("an error about nothing", path.unreachable(&path.back().udp(41_001, 1500))),
            ]
        });
    }
}

#[test]
fn stateful_rules_match_protocols_ports_and_prefixes_and_admit_replies() {
    protocols_ports_and_prefixes(true);
}

#[test]
fn stateless_rules_match_the_same_but_admit_no_replies() {
    protocols_ports_and_prefixes(false);
}

#[test]
fn remote_groups_and_address_groups_follow_their_members() {
    let site = Site::up();
    let api = &site.lab.api;
    let [server, clients] = [(); 2].map(|()| site.empty_group(json!({})));
    let listed = api.create("address_group", json!({"addresses": ["10.0.0.11/32", "2001:db8::10/127"]}));
    for (direction, base) in [("ingress", 100), ("egress", 200)] {
        site.rules(&server, with(ports(direction, "udp", base, base), "remote_group_id", clients.id()));
        site.rules(
            &server,
            with(ports(direction, "udp", base + 1, base + 1), "remote_address_group_id", listed.id()),
        );
    }
    let (subject, [near, far]) = site.subject_and_peers(in_groups(&[&server]));
    let expect = |peer: &Guest, is_member, is_listed| {
        for (from, to, base) in [(peer, &subject, 100), (&subject, peer, 200)] {
            check_both(from, to, |path| {
                vec![
                    verdict(is_member, "by group", path.udp(9, base)),
                    verdict(is_listed, "by address group", path.udp(9, base + 1)),
                ]
            });
        }
    };
    site.update(&far, in_groups(&[api.open_group(), &clients]));
    expect(&near, false, true);
    expect(&far, true, false);

    for (action, addresses) in [
        ("remove_addresses", ["10.0.0.11", "2001:db8::10/127"]),
        ("add_addresses", ["10.0.0.12", "2001:db8::12"]),
    ] {
        let path = format!("/v2.0/address-groups/{}/{action}", listed.id());
        assert_eq!(api.request(Method::PUT, &path, Some(json!({"addresses": addresses}))).0, 200);
    }
    api.update(&far.port, in_groups(&[api.open_group()]));
    site.update(&near, in_groups(&[api.open_group(), &clients]));
    expect(&near, true, false);
    expect(&far, false, true);

    // A member's pairs are members too, unless they cover everything.
    let pairs = ["0.0.0.0/0", "128.0.0.0/1", "::/0", "2000::/3", "10.9.0.0/24", "2001:db8:9::/64"]
        .map(|pair| json!({"ip_address": pair}));
    site.update(&near, json!({"allowed_address_pairs": pairs}));
    expect(&far, false, true);
    check_both(&near, &subject, |path| {
        let from = |v4, v6| path.from.at(if path.to.ip.is_ipv4() { v4 } else { v6 }).to(path.to).udp(9, 100);
        vec![
            passes("a member's pair", from("10.9.0.1", "2001:db8:9::1")),
            dropped("the whole internet", from("192.0.2.1", "2001:db8:8::1")),
        ]
    });
}

#[test]
fn the_default_group_admits_its_own_project_alone() {
    let site = Site::up();
    let boot = |project: &str, name: &str, node| {
        let port = site.lab.api.in_project(project).create("port", json!({"network_id": site.network.id()}));
        site.lab.boot(name, node, &port)
    };
    let red = [boot("red", "red1", "node1"), boot("red", "red2", "node2"), boot("red", "red3", "node2")];
    let blue = boot("blue", "blue", "node2");
    let open = site.guest("open", "node1", 250, json!({}));
    site.settle();
    for guest in &red[..2] {
        for End { ip, .. } in ends(&red[2]) {
            guest.exchange_tcp(&red[2], ip);
            // Larger than the MTU, so that it travels in fragments.
            site.lab.exec(&guest.name, &format!("ping -c 1 -W 60 -s 4000 {ip}"));
        }
        ends(&open).into_iter().for_each(|end| guest.ping(end.ip));
        for stranger in [&blue, &open] {
            check_both(stranger, guest, |path| vec![dropped("a stranger", path.tcp(1, 22, TCP_SYN))]);
        }
    }
}

/// A TCP connection between fixed ports. Dropping it resets it.
struct Stream([TcpStream; 2]);

impl Stream {
    fn open(client: &Guest, server: &Guest, ip: IpAddr, port: u16) -> Self {
        let family = if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let source = client.addresses().find(|own| own.is_ipv4() == ip.is_ipv4()).unwrap();
        let listener = server.enter(|| TcpListener::bind((ip, port))).unwrap();
        let near = client.enter(|| socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)).unwrap();
        let near = TcpStream::from(near);
        near.set_write_timeout(Some(TIMEOUT)).unwrap();
        let address = |ip, port| SockaddrStorage::from(SocketAddr::new(ip, port));
        bind(near.as_raw_fd(), &address(source, 10_000 + port)).unwrap();
        connect(near.as_raw_fd(), &address(ip, port)).unwrap();
        let ends = [near, listener.accept().unwrap().0];
        for end in &ends {
            setsockopt(end, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
        }
        Self(ends)
    }

    /// Whether a byte arrives, each way.
    fn carries(&self, wait: std::time::Duration) -> [bool; 2] {
        self.0.iter().for_each(|mut end| end.write_all(b"x").unwrap());
        self.0.each_ref().map(|mut end| {
            end.set_read_timeout(Some(wait)).unwrap();
            end.read_exact(&mut [0]).is_ok()
        })
    }
}

#[test]
fn removing_a_rule_or_a_member_cuts_its_streams_and_no_others() {
    let site = Site::up();
    let api = &site.lab.api;
    let [server, clients] = [(); 2].map(|()| site.empty_group(json!({})));
    let plain_rules = site.rules(&server, ports("ingress", "tcp", 1001, 1001));
    site.rules(&server, with(ports("ingress", "tcp", 1002, 1002), "remote_group_id", clients.id()));
    site.rules(&server, ports("ingress", "tcp", 1003, 1003));
    let (subject, peers) = site.subject_and_peers(in_groups(&[&server]));
    let set_groups = |groups: &[&Record]| peers.iter().for_each(|peer| site.update(peer, in_groups(groups)));
    let open = |port| -> Vec<_> {
        let pairs = peers.iter().flat_map(|peer| ends(&subject).map(|end| (peer, end.ip)));
        pairs.map(|(peer, ip)| Stream::open(peer, &subject, ip, port)).collect()
    };
    let assert_alive =
        |all: &[Stream]| all.iter().for_each(|one| assert_eq!(one.carries(TIMEOUT), [true; 2]));
    let assert_cut = |all: Vec<Stream>| all.iter().for_each(|one| assert_eq!(one.carries(QUIET), [false; 2]));
    set_groups(&[api.open_group(), &clients]);
    let [by_rule, by_membership, untouched] = [1001, 1002, 1003].map(open);
    assert_alive(&by_rule);

    plain_rules.iter().for_each(|rule| api.delete(rule));
    site.settle();
    assert_cut(by_rule);
    assert_alive(&by_membership);
    set_groups(&[api.open_group()]);
    assert_cut(by_membership);
    assert_alive(&untouched);

    site.rules(&server, ports("ingress", "tcp", 1001, 1001));
    set_groups(&[api.open_group(), &clients]);
    for streams in [open(1001), open(1002), untouched] {
        assert_alive(&streams);
    }
}

#[test]
fn flows_grow_with_rules_plus_members() {
    let site = Site::up();
    let api = &site.lab.api;
    let [server, clients] = [(); 2].map(|()| site.empty_group(json!({})));
    let (subject, [_, far]) = site.subject_and_peers(in_groups(&[&server]));
    // On a network of their own, the members cost this node only what the groups need.
    let elsewhere = api.network("vxlan", "10.1.0.0/24");
    let flows_added = |change: &dyn Fn()| {
        let count = || site.lab.flows("node2")["br-int"].len();
        site.lab.settle();
        let before = count();
        change();
        site.lab.settle();
        count() - before
    };
    let add_members = || (0..20).for_each(|_| drop(api.port(&elsewhere, in_groups(&[&clients]))));
    let add_rules = |from: u16, to: u16| {
        for port in from..to {
            site.rules(&server, with(ports("ingress", "udp", port, port), "remote_group_id", clients.id()));
        }
    };
    add_rules(100, 101);
    api.update(&far.port, in_groups(&[api.open_group(), &clients]));

    let members_with_one_rule = flows_added(&add_members);
    let rules_with_few_members = flows_added(&|| add_rules(101, 121));
    assert!((20..=80).contains(&members_with_one_rule), "{members_with_one_rule} flows for 20 members");
    assert!((40..=160).contains(&rules_with_few_members), "{rules_with_few_members} flows for 40 rules");
    assert_eq!(flows_added(&add_members), members_with_one_rule);
    assert_eq!(flows_added(&|| add_rules(121, 141)), rules_with_few_members);
    check_both(&far, &subject, |path| {
        vec![passes("the last rule", path.udp(9, 140)), dropped("no rule", path.udp(9, 141))]
    });
}
