//! A node with stock settings carries guests. On the userspace datapath, that takes the agent's help.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV6};

use deuteron_lab::Datapath;
use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Lab, QUIET, Repeater, json, wait_until};

#[test]
fn the_first_packet_to_a_node_is_not_lost() {
    // With no gateway there is no BFD, which would resolve the neighbours.
    let lab = Lab::up("--nodes 2 --compute-only 2");
    let network = lab.api.create("network", json!({"provider:network_type": "vxlan"}));
    lab.api.subnet(&network, "10.0.0.0/24", json!({"enable_dhcp": false}));
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    // Now they say nothing by themselves.
    for guest in ["a", "b"] {
        lab.exec(guest, "echo 1 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6");
    }
    for part in ["node1/vswitchd", "node2"] {
        lab.control(&format!("kill {part}"));
        lab.control(&format!("start {part}"));
        lab.settle();
        a.ping(b.ip());
    }
}

#[test]
fn a_guest_cannot_talk_to_its_hosts_kernel() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let open = || lab.api.port(&network, json!({"port_security_enabled": false}));
    let (a, b) = (lab.boot("a", "node1", &open()), lab.boot("b", "node1", &open()));
    let (node, host) = (lab.host("node1"), lab.parts.nodes()[0].tunnel_ip());
    let listener = node.udp((Ipv6Addr::UNSPECIFIED, 0));
    let port = listener.local_addr().unwrap().port();
    // With a route back to the guest, as most hosts have.
    lab.exec("node1", "ip route add default via 192.0.2.254");
    let tap = lab.exec("node1", &format!("cat /sys/class/net/tap{:.11}/address", a.port.id()));
    lab.exec(
        "a",
        &format!("ip route add {host} dev eth0; ip neighbour add {host} lladdr {} dev eth0", tap.trim()),
    );

    let (mut at_a, mut at_b) = (a.eth0(), b.eth0());
    at_a.send(&Arp::request(a.station(), host).to_frame());
    a.udp((a.ip(), 0)).send_to(b"IPv4", (host, port)).unwrap();
    let eth0 = a.enter(|| nix::net::if_::if_nametoindex("eth0")).unwrap();
    let all_nodes = SocketAddrV6::new("ff02::1".parse().unwrap(), port, 0, eth0);
    a.udp((Ipv6Addr::UNSPECIFIED, 0)).send_to(b"<IPv6>", all_nodes).unwrap();
    at_b.expect_mark("IPv6");
    listener.set_read_timeout(Some(QUIET)).unwrap();
    assert_eq!(listener.recv_from(&mut [0; 16]).ok(), None);
    assert!(!at_a.received().iter().filter_map(|frame| Arp::parse(frame)).any(|arp| arp.sender.ip == host));
}

/// Only the userspace datapath can undo libvirt's setting a tap up.
#[test]
fn a_new_tap_that_the_switch_left_down_is_set_up() {
    let lab = Lab::up("--nodes 1");
    lab.exec("node1", "ip tuntap add name vif mode tap; ovs-vsctl add-port br-int vif");
    let is_userspace = lab.parts.datapath() == Datapath::Userspace;
    wait_until("the tap is up on the userspace datapath alone", || {
        lab.exec("node1", "ip link show up").contains("vif") == is_userspace
    });
}

#[test]
fn an_uplink_that_merges_frames_carries_tcp() {
    let lab = Lab::up("--nodes 2");
    lab.control("stop node1/agent");
    // As a real card comes.
    lab.exec("node1", "ethtool -K eth0 gro on; ethtool -K eth1 gro on");
    lab.control("start node1/agent");
    for (n, kind) in ["vlan", "gre"].into_iter().enumerate() {
        let network = lab.api.network(kind, "10.0.0.0/24");
        let (a, b) =
            (lab.guest(&format!("a{n}"), "node1", &network), lab.guest(&format!("b{n}"), "node2", &network));
        a.exchange_tcp(&b, b.ip());
    }
    let merging =
        lab.exec("node1", "ethtool -k eth0; ethtool -k eth1").matches("generic-receive-offload: on").count();
    assert_eq!(merging, if lab.parts.datapath() == Datapath::Kernel { 2 } else { 0 });
}

#[test]
fn guests_keep_their_offloads_with_tso() {
    let site = Site::on(Lab::up("--nodes 2 --tso"), json!({}));
    let banner = site.exec("node1", "ovs-vswitchd --version");
    let version = banner.split_whitespace().nth(3).unwrap().split('.').take(2);
    let version = Vec::from_iter(version.map(|number| number.parse::<u32>().unwrap()));
    // As the manual says, older ones take no offloads into a tunnel or through NAT.
    let is_able = site.parts.datapath() == Datapath::Kernel || version >= vec![3, 5];
    let (red, blue) = if is_able { ("vxlan", "geneve") } else { ("vlan", "vlan") };
    let (red, blue) = (site.inside(red, "10.1.0.0/24"), site.inside(blue, "10.2.0.0/24"));
    let (a, near) = (site.guest("a", "node1", &red), site.guest("near", "node1", &red));
    let (far, routed) = (site.guest("far", "node2", &red), site.guest("routed", "node2", &blue));
    assert!(site.exec("a", "ethtool -k eth0").contains("tcp-segmentation-offload: on"));
    site.floating_ip(&a.port);
    site.settle();
    site.control("lease a --renew");
    for peer in [&near, &far, &routed] {
        a.exchange_tcp(peer, peer.ip());
        a.echo(peer.ip(), peer, peer.ip(), 100);
    }
    if is_able {
        a.exchange_tcp(&site.outside(), INTERNET);
    }
}

/// In Open vSwitch before 3.1.3, the wide flow would take the change that is meant for the narrow one.
#[test]
fn a_cached_flow_that_a_wider_one_covers_follows_a_change() {
    let lab = Lab::up("--nodes 1");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let open = || lab.api.port(&network, json!({"port_security_enabled": false}));
    let (a, b) = (lab.boot("a", "node1", &open()), lab.boot("b", "node1", &open()));
    let to = |last| Station { ip: Ipv4Addr::new(10, 0, 0, last), ..b.station() };
    let stream = |last, mark| {
        let (link, frame) = (a.eth0(), frame::marked(a.station(), to(last), mark));
        Repeater::start(move |_| link.send(&frame))
    };
    let from = format!("udp,dl_src={}", a.port.text("mac_address"));
    let flow = |matching: &str, actions: &str| {
        lab.deuteron(&format!(
            "ofctl add-flow node1 br-int priority=60000,{from}{matching},actions={actions}"
        ))
        .succeeds();
        lab.wait_for_caches();
    };
    let output = format!(
        "output:{}",
        lab.exec("node1", &format!("ovs-vsctl get interface tap{:.11} ofport", b.port.id()))
    );

    flow(",nw_dst=10.0.0.200", &output);
    let _narrow = stream(200, "narrow");
    b.eth0().expect_mark("narrow");
    flow("", &output);
    lab.deuteron(&format!("ofctl del-flows node1 br-int {from},nw_dst=10.0.0.200")).succeeds();
    lab.wait_for_caches();
    let _wide = stream(201, "wide");
    b.eth0().expect_mark("wide");
    flow("", "drop");
    wait_until("both streams are dropped", || {
        let mut at_b = b.eth0();
        std::thread::sleep(QUIET);
        at_b.count("narrow") + at_b.count("wide") == 0
    });
}
