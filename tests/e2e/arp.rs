//! The asker's own node answers ARP for known addresses.

use std::net::{Ipv4Addr, Ipv6Addr};

use deuteron_tests::frame::{self, Arp, Station};
use deuteron_tests::{Guest, Lab, QUIET, json, wait_until};

fn two_guests() -> (Lab, Guest, Guest) {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    lab.api.subnet(&network, "2001:db8:1::/64", json!({"enable_dhcp": false}));
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    lab.settle();
    (lab, a, b)
}

#[test]
fn a_known_address_is_answered_without_its_owner_or_the_server() {
    let (lab, a, b) = two_guests();
    lab.control("kill server1");
    let (mut at_a, mut at_b) = (a.eth0(), b.eth0());
    at_a.send(&Arp::request(a.station(), b.ip()).to_frame());
    let answer = Some(Arp { is_reply: true, sender: b.station(), target: a.station() });
    at_a.expect("the answer", |frame| Arp::parse(frame) == answer);

    at_a.send(&frame::marked(a.station(), Station::EVERYONE, "after"));
    at_b.expect_mark("after");
    assert_eq!(at_b.received().iter().find_map(|frame| Arp::parse(frame)), None);
}

#[test]
fn a_probe_for_a_guests_own_address_gets_no_answer() {
    let (_lab, a, b) = two_guests();
    let (mut at_a, mut at_b) = (a.eth0(), b.eth0());
    let nobody = Station { ip: Ipv4Addr::UNSPECIFIED, ..a.station() };
    let (probe, announcement) = (Arp::request(nobody, a.ip()), Arp::request(a.station(), a.ip()));
    at_a.send(&probe.to_frame());
    at_a.send(&announcement.to_frame());
    at_b.expect("the announcement", |frame| Arp::parse(frame).as_ref() == Some(&announcement));
    std::thread::sleep(QUIET);
    assert_eq!(at_a.received().iter().find_map(|frame| Arp::parse(frame)), None);
}

#[test]
fn duplicate_detection_of_a_guests_own_address_passes() {
    let (lab, a, b) = two_guests();
    let own = a.addresses().find(|address| address.is_ipv6()).unwrap();
    let mut at_a = a.eth0();
    lab.exec("a", &format!("ip address del {own}/64 dev eth0; ip address add {own}/64 dev eth0"));
    let state = || lab.exec("a", &format!("ip -6 address show to {own}"));
    wait_until("detection ends", || !state().contains("tentative") || state().contains("dadfailed"));
    assert!(!state().contains("dadfailed"), "{}", state());

    let own_bytes = own.to_string().parse::<Ipv6Addr>().unwrap().octets();
    let is_about_own = |frame: &&Vec<u8>| frame.get(62..78) == Some(&own_bytes);
    assert_eq!(at_a.received().iter().find(is_about_own), None);
    b.ping(own);
}
