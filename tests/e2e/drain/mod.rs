//! `deuteron node drain` frees a node while traffic runs.

mod appliances;
mod connections;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Conversation, Host, Lab, Repeater, json, wait_until};
use nix::sys::socket::{setsockopt, sockopt};

use crate::support::doctor_finds;

/// Numbered datagrams in one direction.
struct Stream {
    sender: Repeater,
    receiver: UdpSocket,
    address: Ipv4Addr,
}

impl Stream {
    fn start(from: &Host, address: Ipv4Addr, to: &Host) -> Self {
        let (socket, receiver) = (from.udp((Ipv4Addr::UNSPECIFIED, 0)), to.udp((Ipv4Addr::UNSPECIFIED, 0)));
        setsockopt(&receiver, sockopt::RcvBufForce, &(16 << 20)).unwrap();
        let target = (address, receiver.local_addr().unwrap().port());
        Self {
            sender: Repeater::start(move |number| drop(socket.send_to(&number.to_be_bytes(), target))),
            receiver,
            address,
        }
    }

    fn assert_none_lost(self) {
        self.receiver.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let (mut missing, mut number) = (BTreeSet::from_iter(0..self.sender.finish()), [0; 4]);
        while !missing.is_empty() {
            self.receiver
                .recv(&mut number)
                .unwrap_or_else(|_| panic!("{missing:?} were lost on the way to {}", self.address));
            missing.remove(&u32::from_be_bytes(number));
        }
    }
}

/// The lab's physical network is a hub, whose late copies would teach each bridge that the router is elsewhere.
fn site_on_a_switch() -> Site {
    let site = Site::up();
    site.exec("wire", "ip link set physnet1 type bridge ageing_time 30000");
    site
}

#[test]
fn a_router_leaves_and_no_datagram_is_lost() {
    let site = site_on_a_switch();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let [client, server] = ["client", "server"].map(|name| site.guest(name, "node3", &network));
    let floating = site.floating_ip(&server.port).1;

    // Each is drained in its turn, as in an upgrade.
    for node in site.gateways() {
        site.settle();
        outside.wait_to_reach(floating);
        let conversation = Conversation::open(&client, &outside, INTERNET, 0).keep_busy();
        let streams =
            [Stream::start(&outside, floating, &server), Stream::start(&client, INTERNET, &outside)];
        let outcome = site.deuteron(&format!("node drain {node}"));
        assert!(outcome.stderr.contains("has 1 router and"), "{}", outcome.stderr);
        assert!(outcome.succeeds().contains("is free"));
        site.control(&format!("kill {node}"));
        streams.into_iter().for_each(Stream::assert_none_lost);
        conversation.finish();

        site.control(&format!("start {node}"));
        assert!(doctor_finds(&site, "draining") && site.gateways().len() == 1);
        site.deuteron(&format!("node undrain {node}")).succeeds();
        assert_eq!(site.gateways()[1], node);
    }
}

#[test]
fn the_last_gateway_keeps_its_routers_and_rebalancing_shares_them_again() {
    let site = Site::on(Lab::up("--nodes 2"), json!({}));
    let guest = site.guest("a", "node1", &site.inside("vxlan", "10.1.0.0/24"));
    let router = site.router.id();
    let single = json!({"ha": false, "external_gateway_info": {"network_id": site.external.id()}});
    site.api.create("router", single);
    (0..2).for_each(|_| drop(site.add_router()));
    site.settle();
    site.deuteron("node drain nowhere").fails_with(&["No node has the name"]);
    site.deuteron("node drain node1").succeeds();
    site.deuteron("node drain node2").fails_with(&["no other node can take", &router[..8], "undrain node2"]);
    guest.ping(INTERNET);

    for step in ["undrain node1", "drain node2", "undrain node2"] {
        site.deuteron(&format!("node {step}")).succeeds();
    }
    site.settle();
    assert!(site.deuteron("node rebalance").succeeds().starts_with("2 routers"));
    assert!(site.deuteron("node rebalance").succeeds().starts_with("0 routers"));
    site.settle();
    guest.ping(INTERNET);
}

#[test]
fn a_router_whose_replacement_dies_gets_another() {
    let site = Site::on(Lab::up("--nodes 3"), json!({}));
    for change in [json!({"admin_state_up": false}), json!({"ha": false}), json!({"admin_state_up": true})] {
        site.api.update(&site.router, change);
    }
    site.settle();
    // The router waits for its connections, which a frozen agent does not send.
    let [first] = site.gateways().try_into().unwrap();
    site.control(&format!("freeze {first}/agent"));
    site.deuteron(&format!("node drain --timeout 1 {first}")).fails_with(&["not free yet"]);
    let dead = site.gateways().pop().unwrap();
    site.control(&format!("kill {dead}"));
    wait_until("it has another", || !site.gateways().contains(&dead));
    site.control(&format!("start {first}/agent"));
    site.deuteron(&format!("node drain {first}")).succeeds();
    assert_eq!(site.gateways().len(), 1);
}
