//! What strangers on a shared physical network must not be able to do.

use deuteron_tests::frame::{self, Station};
use deuteron_tests::site::{Site, UPSTREAM};
use deuteron_tests::{Lab, Link, json};

#[test]
fn an_open_port_does_not_hear_what_others_send_upstream() {
    let lab = Lab::up("--nodes 1");
    let network = lab
        .api
        .create("network", json!({"provider:network_type": "flat", "provider:physical_network": "physnet1"}));
    lab.api.subnet(&network, "203.0.113.0/24", json!({}));
    let guest = lab.guest("guest", "node1", &network);
    let open = lab.boot("open", "node1", &lab.api.port(&network, json!({"port_security_enabled": false})));
    guest.ping(UPSTREAM);
    lab.settle();

    let (sender, mut listener, mut outside) = (guest.eth0(), open.eth0(), lab.outside().eth0());
    let mac = frame::parse_mac(lab.exec("outside", "cat /sys/class/net/eth0/address").trim());
    sender.send(&frame::marked(guest.station(), Station { mac, ip: UPSTREAM }, "private"));
    Link::assert_delivered("private", &mut [&mut outside], &mut [&mut listener]);
    sender.send(&frame::marked(
        guest.station(),
        Station { mac: [2, 0, 0, 0, 0, 9], ip: UPSTREAM },
        "unknown",
    ));
    listener.expect_mark("unknown");
}

#[test]
fn an_inside_address_cannot_arrive_from_outside() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    site.exec("outside", "ip address add 10.1.0.99/32 dev lo");
    for node in ["node1", "node3"] {
        let guest = site.guest(&format!("on-{node}"), node, &network);
        let address = site.floating_ip(&guest.port).1;
        site.settle();
        outside.ping(address);
        let mut link = guest.eth0();
        outside.udp(([10, 1, 0, 99], 0)).send_to(b"forged", (address, 9)).unwrap();
        outside.udp((UPSTREAM, 0)).send_to(b"honest", (address, 9)).unwrap();
        link.expect("the honest datagram", |frame| frame.windows(6).any(|bytes| bytes == b"honest"));
        assert!(!link.received().iter().any(|frame| frame.windows(6).any(|bytes| bytes == b"forged")));
    }
}
