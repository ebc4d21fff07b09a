//! Live migration, by `deuteron lab migrate`.

use std::net::{IpAddr, TcpListener, TcpStream};

use deuteron_tests::frame::BROADCAST;
use deuteron_tests::services::config_file;
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Conversation, Guest, Lab, QUIET, Record, json, wait_for, wait_until};
use reqwest::Method;

/// The only ports that the migrating guests' groups let in.
const SERVED: [u16; 2] = [2000, 2001];

fn guarded_guest(lab: &Lab, network: &Record) -> Guest {
    let group = lab.api.create("security_group", json!({}));
    for ethertype in ["IPv4", "IPv6"] {
        let (min, max) = (SERVED[0], SERVED[1]);
        let rule =
            json!({"ethertype": ethertype, "protocol": "tcp", "port_range_min": min, "port_range_max": max});
        lab.api.rule(&group, rule);
    }
    lab.boot("mover", "node1", &lab.api.port(network, json!({"security_groups": [group.id()]})))
}

fn bindings(lab: &Lab, guest: &Guest) -> Vec<String> {
    let listed = lab.api.get(&format!("/v2.0/ports/{}/bindings", guest.port.id()));
    let all = listed["bindings"].as_array().unwrap().iter();
    all.map(|it| format!("{} {}", it["host"].as_str().unwrap(), it["status"].as_str().unwrap())).collect()
}

/// The flows by which a node takes up connections that it has never seen.
fn is_in_grace(lab: &Lab, node: &str) -> bool {
    lab.ovs_ofctl(node, "dump-flows br-int table=22").contains("tcp_flags")
}

#[test]
fn traffic_follows_the_guest_before_its_binding_does_and_connections_survive() {
    let lab = Lab::up("--nodes 3");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.api.subnet(&network, "fd00::/64", json!({"enable_dhcp": false}));
    let (mover, peer) = (guarded_guest(&lab, &network), lab.guest("peer", "node3", &network));
    lab.settle();
    // Connections opened from either side, on which either side will speak first.
    let mut idle = Vec::new();
    for (own, other) in mover.addresses().zip(peer.addresses()) {
        idle.push(SERVED.map(|port| Conversation::open(&peer, &mover, own, port)));
        idle.push([(); 2].map(|()| Conversation::open(&mover, &peer, other, 0)));
    }
    assert_eq!(idle.len(), 4);
    let busy = Conversation::open(&peer, &mover, mover.ip(), SERVED[0]).keep_busy();
    let closed = mover.enter(|| TcpListener::bind((mover.ip(), 0))).unwrap();

    for (source, destination) in [("node1", "node2"), ("node2", "node3"), ("node3", "node1")] {
        lab.control(&format!("migrate mover --node {destination} --no-activate"));
        assert_eq!(bindings(&lab, &mover), [format!("{source} ACTIVE"), format!("{destination} INACTIVE")]);
        busy.let_run();
        for [one, other] in &idle {
            one.client_speaks();
            one.server_speaks();
            other.server_speaks();
            other.client_speaks();
        }
        assert!(is_in_grace(&lab, destination));
        assert!(!peer.reaches(mover.ip()));
        assert!(peer.enter(|| TcpStream::connect_timeout(&closed.local_addr()?, QUIET)).is_err());
        lab.control("lease mover --renew");

        let finish = || lab.control(&format!("migrate mover --node {destination}"));
        mover.ping_during(peer.ip(), finish).assert_none_lost();
        assert_eq!(bindings(&lab, &mover), [format!("{destination} ACTIVE")]);
        assert_eq!(lab.api.show(&mover.port)["binding:profile"], json!({}));
    }
    busy.finish();
    lab.settle();
    let mac = mover.port.text("mac_address");
    assert!(!lab.flows("node2").values().flatten().any(|flow| flow.contains(mac)));
    lab.control("unplug mover");
    assert!(!lab.parts.namespace("mover:hub").exists());
}

#[test]
fn floating_ips_follow_between_nodes_with_the_physnet_and_the_gateway() {
    let site = Site::up();
    let (mover, outside) = (guarded_guest(&site, &site.inside("vxlan", "10.1.0.0/24")), site.outside());
    let (_, address) = site.floating_ip(&mover.port);
    site.settle();
    let inward = Conversation::open(&outside, &mover, address, SERVED[0]);
    let outward = Conversation::open(&mover, &outside, INTERNET, 0);
    // node3 lacks the physical network.
    for node in ["node2", "node3", "node1"] {
        site.control(&format!("migrate mover --node {node} --no-activate"));
        outward.server_speaks();
        inward.server_speaks();
        inward.client_speaks();
        assert_eq!(mover.echo(INTERNET, &outside, INTERNET, 100), IpAddr::from(address));
        assert!(node == "node3" || site.exit_of(&mover) == node);
        site.control(&format!("migrate mover --node {node}"));
    }
}

#[test]
fn a_vlan_learns_the_new_place_of_a_silent_guest() {
    let lab = Lab::up("--nodes 4 --compute-only 1");
    let network = lab.api.network("vlan", "10.0.0.0/24");
    let (mover, peer) = (guarded_guest(&lab, &network), lab.guest("peer", "node1", &network));
    lab.settle();
    let connection = Conversation::open(&peer, &mover, mover.ip(), SERVED[0]);
    let mac = mover.port.text("mac_address");
    let learned_port =
        || lab.exec("node1", &format!("ovs-appctl fdb/show br-ex | awk '/{mac}/ {{print $1}}'"));
    let uplink = lab.exec("node1", "ovs-vsctl get interface eth1 ofport");
    assert_ne!(learned_port(), uplink);

    let mut cable = lab.host("wire").link("node2-eth1");
    lab.control("migrate mover --node node2");
    cable.expect("the announcement", |frame| {
        frame[..12] == [BROADCAST, mover.station().mac].concat() && frame[12..14] == [0x80, 0x35]
    });
    cable.expect("the controller's last one", |frame| frame.starts_with(&[0xfb, 0x16, 0x3f, 0, 0, 4]));
    assert_eq!(learned_port(), uplink);
    connection.client_speaks();
    connection.server_speaks();

    lab.deuteron("lab migrate mover --node node2").fails_with(&["on node2 already"]);
    lab.deuteron("lab migrate mover --node node4").fails_with(&["cannot go to node4", "physical network"]);
    // A destination that is never programmed is given up, and the guest stays.
    lab.control("kill node3/agent");
    lab.deuteron("lab --timeout 3 migrate mover --node node3").fails_with(&["gave up"]);
    assert_eq!(bindings(&lab, &mover), ["node2 ACTIVE"]);
    connection.client_speaks();
}

#[test]
fn a_destination_is_programmed_ahead_and_the_grace_ends() {
    let config = config_file("[deuteron]\nmigration_grace = 1\n");
    let lab = Lab::up(&format!("--nodes 2 --config-file {}", config.path().display()));
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (mover, peer) = (guarded_guest(&lab, &network), lab.guest("peer", "node1", &network));
    lab.settle();
    let before = lab.all_flows();

    let path = format!("/v2.0/ports/{}/bindings", mover.port.id());
    assert_eq!(lab.api.request(Method::POST, &path, Some(json!({"binding": {"host": "node2"}}))).0, 201);
    let knows_peer = |flow: &String| flow.contains(peer.port.text("mac_address"));
    wait_until("node2 holds the network", || lab.flows("node2")["br-tun"].iter().any(knows_peer));
    mover.ping(peer.ip());
    assert_eq!(lab.api.request(Method::DELETE, &format!("{path}/node2"), None).0, 204);
    wait_for(|| lab.all_flows(), before);

    let connection = Conversation::open(&mover, &peer, peer.ip(), 0).keep_busy();
    lab.control("migrate mover --node node2");
    connection.let_run();
    wait_until("the grace has ended", || !is_in_grace(&lab, "node2"));
    connection.finish();
}
