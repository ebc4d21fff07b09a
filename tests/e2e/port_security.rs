//! A secured port sends only as itself.

use std::net::Ipv4Addr;
use std::process::{Child, Stdio};

use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::packet::{End, TCP_FIN, TCP_SYN};
use deuteron_tests::{Guest, Mac, QUIET, json, wait_until};

use crate::filtering::{Site, check, check_both, check_fragmented, dropped, ends, passes, paths};

const OTHER_MAC: Mac = [2, 0, 0, 0, 0, 0x77];
const DESTINATION_OPTIONS: u8 = 60;
const FRAGMENT: u8 = 44;

/// An ARP reply from `mac`, which says that `claim.ip` is at `claim.mac`.
fn arp_reply(mac: Mac, claim: Station, to: &Guest) -> Vec<u8> {
    let mut frame = Arp { is_reply: true, sender: claim, target: to.station() }.to_frame();
    frame[6..12].copy_from_slice(&mac);
    frame
}

fn station(mac: Mac, host: u8) -> Station {
    Station { mac, ip: Ipv4Addr::new(10, 0, 0, host) }
}

#[test]
fn forged_and_malformed_packets_are_dropped_and_counted() {
    let site = Site::up();
    let (subject, peers) = site.subject_and_peers(json!({}));
    for (peer, third) in [(&peers[0], &peers[1]), (&peers[1], &peers[0])] {
        let [v4, v6] = paths(&subject, peer);
        let (mac, [_, neighbour]) = (v4.from.mac, ends(third));
        let on_link = v6.from.link_local().to(v6.to);
        let advertisement = on_link.router_advertisement();
        let announcement = |ip| Arp::request(Station { mac, ip }, ip).to_frame();
        let mut cases = vec![
            passes("its link-local address", on_link.udp(1, 2)),
            dropped("another's link-local address", neighbour.link_local().with_mac(mac).to(v6.to).udp(1, 2)),
            dropped("no address", v4.from.at("0.0.0.0").to(v4.to).udp(1, 2)),
            dropped("no address", v6.from.at("::").to(v6.to).udp(1, 2)),
            passes("ARP for itself", arp_reply(mac, subject.station(), peer)),
            dropped("ARP for a neighbour", arp_reply(mac, Station { mac, ..third.station() }, peer)),
            dropped("ARP for the gateway", arp_reply(mac, station(mac, 1), peer)),
            dropped("ARP that names another MAC", arp_reply(mac, station(OTHER_MAC, 10), peer)),
            dropped("ARP from another MAC", arp_reply(OTHER_MAC, subject.station(), peer)),
            passes("an announcement of itself", announcement(subject.ip())),
            dropped("an announcement of a neighbour", announcement(third.ip())),
            passes("an advertisement of itself", v6.neighbour_advertisement(v6.from)),
            dropped("an advertisement of a neighbour", v6.neighbour_advertisement(neighbour.with_mac(mac))),
            dropped("an advertisement of the gateway", v6.neighbour_advertisement(v6.from.at("2001:db8::"))),
            dropped(
                "an advertisement of another MAC",
                v6.neighbour_advertisement(v6.from.with_mac(OTHER_MAC)),
            ),
            passes("a solicitation", v6.neighbour_solicitation(v6.to.ip, mac)),
            dropped("a solicitation that names another MAC", v6.neighbour_solicitation(v6.to.ip, OTHER_MAC)),
            dropped("a router advertisement", advertisement.clone()),
            dropped("one behind options", on_link.behind_header(DESTINATION_OPTIONS, &advertisement)),
            dropped("one in a fragment", on_link.behind_header(FRAGMENT, &advertisement)),
            dropped("a redirect", on_link.icmp(137, 0, &[0; 36])),
            dropped("a DHCP answer", v4.udp(67, 68)),
            dropped("a DHCPv6 answer", on_link.udp(547, 546)),
            dropped("another ethertype", v4.ethernet(0x88b5, &[0; 46])),
            dropped("half an ARP message", arp_reply(mac, station(OTHER_MAC, 2), peer)[..30].into()),
        ];
        for (path, other) in [v4, v6].into_iter().zip(ends(third)) {
            let mut damaged = path.udp(1, 4);
            *damaged.last_mut().unwrap() ^= 1;
            cases.extend([
                passes("its own addresses", path.udp(1, 2)),
                dropped("another MAC", path.from.with_mac(OTHER_MAC).to(path.to).udp(1, 2)),
                dropped("a neighbour's address", other.with_mac(mac).to(path.to).udp(1, 2)),
                dropped("a neighbour's MAC and address", other.to(path.to).udp(1, 2)),
                dropped("a VLAN tag", frame::with_vlan(&path.udp(1, 3), 5)),
                dropped("a wrong checksum", damaged),
                dropped("half an IP header", path.ip(253, &[])[..26].into()),
                dropped("half a TCP header", path.ip(6, &[0, 1, 0, 2, 0, 0])),
                dropped("SYN with FIN", path.tcp(1, 2, TCP_SYN | TCP_FIN)),
            ]);
        }
        site.check_counted(&subject, peer, &cases);
        peer.ping(v4.from.ip);
        peer.ping(v6.from.ip);
        for (path, answer) in [(v4, (67, 68)), (v6, (547, 546))] {
            check_fragmented(&subject, peer, path, (5, 6), true);
            check_fragmented(&subject, peer, path, answer, false);
        }
    }
}

#[test]
fn address_pairs_add_addresses_prefixes_and_macs() {
    let site = Site::up();
    let pairs = json!([
        {"ip_address": "10.0.0.50"},
        {"ip_address": "2001:db8::50"},
        {"ip_address": "10.9.0.0/24"},
        {"ip_address": "2001:db8:9::/64"},
        {"ip_address": "10.0.0.77", "mac_address": "02:00:00:00:00:77"},
        {"ip_address": "2001:db8::77", "mac_address": "02:00:00:00:00:77"},
    ]);
    let (subject, peers) = site.subject_and_peers(json!({"allowed_address_pairs": pairs}));
    site.lab.exec(
        "subject",
        "ip address add 10.0.0.50/24 dev eth0; ip address add 2001:db8::50/64 dev eth0 nodad",
    );
    let addresses = [
        ["10.0.0.50", "10.9.0.200", "10.9.1.1", "10.0.0.77"],
        ["2001:db8::50", "2001:db8:9::200", "2001:db8:9:1::1", "2001:db8::77"],
    ];
    for peer in &peers {
        let [v4, v6] = paths(&subject, peer);
        let second_v6 = v6.from.at("2001:db8::77").with_mac(OTHER_MAC);
        let mut out = vec![
            passes("ARP for the second MAC", arp_reply(OTHER_MAC, station(OTHER_MAC, 77), peer)),
            dropped("ARP that mixes pairs", arp_reply(OTHER_MAC, station(OTHER_MAC, 50), peer)),
            passes(
                "an advertisement for the second MAC",
                second_v6.to(v6.to).neighbour_advertisement(second_v6),
            ),
        ];
        let mut back = Vec::new();
        for (path, [single, inside, outside, second]) in [v4, v6].into_iter().zip(addresses) {
            let from = |ip, mac| path.from.at(ip).with_mac(mac).to(path.to);
            let mac = path.from.mac;
            out.extend([
                passes("an address", from(single, mac).udp(1, 2)),
                passes("inside a prefix", from(inside, mac).udp(1, 2)),
                dropped("outside it", from(outside, mac).udp(1, 2)),
                passes("the second MAC", from(second, OTHER_MAC).udp(1, 2)),
                dropped("its address from the first MAC", from(second, mac).udp(1, 2)),
                dropped("the first MAC's address from it", from(single, OTHER_MAC).udp(1, 2)),
            ]);
            back.extend([
                passes("to the second MAC", from(second, OTHER_MAC).back().udp(3, 4)),
                dropped("to nobody's MAC", from(second, [2, 0, 0, 0, 0, 0x78]).back().udp(3, 4)),
            ]);
            peer.ping(path.from.at(single).ip);
        }
        check(&subject, peer, &out);
        check(peer, &subject, &back);
    }

    site.update(&subject, json!({"allowed_address_pairs": []}));
    check_both(&subject, &peers[1], |path| {
        let single = addresses[usize::from(path.from.ip.is_ipv6())][0];
        vec![
            dropped("a former pair", path.from.at(single).to(path.to).udp(1, 2)),
            passes("its own", path.udp(1, 2)),
        ]
    });
}

#[test]
fn a_port_without_security_uses_any_mac_and_is_reached_by_it() {
    let site = Site::up();
    let (subject, peers) = site.subject_and_peers(json!({"port_security_enabled": false}));
    let disguise =
        |end: End| end.at(if end.ip.is_ipv4() { "10.0.0.77" } else { "2001:db8::77" }).with_mac(OTHER_MAC);
    site.lab.exec(
        "subject",
        "ip link add inner link eth0 address 02:00:00:00:00:77 up type macvlan
         ip address flush dev eth0 scope global
         ip address add 10.0.0.77/24 dev inner; ip address add 2001:db8::77/64 dev inner nodad",
    );
    for (peer, third) in [(&peers[0], &peers[1]), (&peers[1], &peers[0])] {
        let mut bystander = third.eth0();
        check_both(&subject, peer, |path| {
            vec![passes("any address", disguise(path.from).to(path.to).udp(1, 2))]
        });
        for end in ends(&subject).map(disguise) {
            peer.exchange_tcp(&subject, end.ip);
        }
        assert!(
            !bystander.received().iter().any(|frame| frame[..6] == OTHER_MAC),
            "a secured port listened in"
        );
    }

    site.update(
        &subject,
        json!({"port_security_enabled": true, "security_groups": [site.lab.api.open_group().id()]}),
    );
    for peer in &peers {
        check_both(&subject, peer, |path| {
            vec![dropped("any address", disguise(path.from).to(path.to).udp(1, 2))]
        });
        check_both(peer, &subject, |path| {
            vec![dropped("any MAC", path.from.to(disguise(path.to)).udp(2, 1))]
        });
    }
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn a_guest_serves_dhcp_and_router_advertisements_only_without_security() {
    let mut site = Site::up();
    site.network = site.lab.api.create("network", json!({}));
    for cidr in ["10.0.0.0/24", "2001:db8::/64"] {
        site.lab.api.subnet(&site.network, cidr, json!({"enable_dhcp": false}));
    }
    let (subject, peers) = site.subject_and_peers(json!({}));
    let lab = &site.lab;
    let (config, leases) = (lab.dir().join("udhcpd.conf"), lab.dir().join("udhcpd.leases"));
    let settings =
        format!("interface eth0\nstart 10.0.0.100\nend 10.0.0.120\nlease_file {}\n", leases.display());
    std::fs::write(&config, settings).unwrap();
    let mut server = lab.parts.command("subject", "busybox").unwrap();
    let _server =
        Daemon(server.args(["udhcpd", "-f", "-a", "1"]).arg(config).stderr(Stdio::null()).spawn().unwrap());
    wait_until("the server listens", || lab.exec("subject", "ss -Huln").contains(":67 "));

    let router = ends(&subject)[1].link_local();
    let advertise = || subject.eth0().send(&router.to(End::ALL_NODES).router_advertisement());
    let is_routed =
        |peer: &Guest| lab.exec(&peer.name, "ip -6 route").contains(&format!("via {}", router.ip));
    let gets_lease = |peer: &Guest| {
        let output =
            lab.exec(&peer.name, "busybox udhcpc -i eth0 -s /bin/true -f -n -q -t 1 -T 1 2>&1 || true");
        output.contains("obtained from 10.0.0.10")
    };
    for peer in &peers {
        lab.exec(&peer.name, "echo 1 > /proc/sys/net/ipv6/conf/eth0/accept_ra");
        advertise();
        assert!(!gets_lease(peer) && !is_routed(peer));
    }

    lab.api.update(&peers[1].port, json!({"security_groups": []}));
    site.update(&subject, json!({"port_security_enabled": false, "security_groups": []}));
    advertise();
    for peer in &peers {
        wait_until("the guest is served", || gets_lease(peer) && is_routed(peer));
    }
}

#[test]
fn a_port_without_groups_gets_a_lease_and_neighbours_and_nothing_else() {
    let site = Site::up();
    let (subject, peers) = site.subject_and_peers(json!({"security_groups": []}));
    assert_eq!(site.lab.parts.renew("subject").unwrap()["ip"], "10.0.0.10");
    for peer in &peers {
        for (from, to) in [(&subject, peer), (peer, &subject)] {
            for End { ip, .. } in ends(to) {
                assert!(!from.reaches(ip));
                let known = || site.lab.exec(&from.name, &format!("ip neighbour show {ip}"));
                wait_until("the neighbour is known", || known().contains(to.port.text("mac_address")));
            }
            check_both(from, to, |path| {
                let everyone =
                    [End { mac: frame::BROADCAST, ..path.to.at("255.255.255.255") }, End::ALL_NODES];
                vec![
                    dropped("UDP", path.udp(1, 2)),
                    dropped("UDP from the DNS port", path.udp(53, 2)),
                    dropped("TCP", path.tcp(1, 2, TCP_SYN)),
                    dropped("another protocol", path.ip(253, b"test")),
                    dropped(
                        "a broadcast",
                        path.from.to(everyone[usize::from(path.to.ip.is_ipv6())]).udp(1, 2),
                    ),
                ]
            });
        }
    }

    // Probes for its own addresses go unanswered, and those for a neighbour's do not.
    let mut link = subject.eth0();
    let probe = |ip| Arp::request(Station { ip: Ipv4Addr::UNSPECIFIED, ..subject.station() }, ip).to_frame();
    let answerer = |frame: &[u8]| Arp::parse(frame).filter(|arp| arp.is_reply).map(|arp| arp.sender);
    link.send(&probe(subject.ip()));
    link.send(&probe(peers[1].ip()));
    link.expect("the neighbour's answer", |frame| answerer(frame) == Some(peers[1].station()));
    std::thread::sleep(QUIET);
    assert!(!link.received().iter().filter_map(|frame| answerer(frame)).any(|from| from.ip == subject.ip()));
    site.lab
        .exec("subject", "ip address del 2001:db8::10/64 dev eth0; ip address add 2001:db8::10/64 dev eth0");
    let state = || site.lab.exec("subject", "ip -6 address show to 2001:db8::10");
    wait_until("detection ends", || !state().contains("tentative") || state().contains("dadfailed"));
    assert!(!state().contains("dadfailed"));
}
