//! Idle connections outlive a drain, whichever end speaks next.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Conversation, TIMEOUT, json};
use nix::libc::linger;
use nix::sys::socket::{setsockopt, sockopt};

use crate::features::load_balancer::{Balancer, MEMBER_PORT};
use crate::support::floating_ip;

fn assert_reset_arrives(from: TcpStream, mut to: TcpStream) {
    setsockopt(&from, sockopt::Linger, &linger { l_onoff: 1, l_linger: 0 }).unwrap();
    drop(from);
    to.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(to.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn translated_connections_are_copied_to_the_next_gateway() {
    let site = Site::up();
    let (network, outside) = (site.inside("vxlan", "10.1.0.0/24"), site.outside());
    let [a, b, server] = ["a", "b", "server"].map(|name| site.guest(name, "node3", &network));
    let floating = site.floating_ip(&server.port).1;
    let (shared, forwarded) = floating_ip(&site, &json!(null));
    let forwarding = json!({
        "protocol": "tcp", "external_port": 22, "internal_port": 22,
        "internal_port_id": b.port.id(), "internal_ip_address": b.ip(),
    });
    site.api.create_in(&shared, "port_forwarding", forwarding);
    let balancer = Balancer::on(&site.api, &network["subnets"][0]);
    let public = floating_ip(&site, &balancer.record["vip_port_id"]).1;
    balancer.serve("TCP", MEMBER_PORT, &[a.ip()]);
    site.settle();
    outside.wait_to_reach(floating);

    let conversations = [
        Conversation::open(&a, &outside, INTERNET, 0),
        Conversation::open(&outside, &server, floating, 0),
        Conversation::open(&outside, &b, forwarded, 22),
        Conversation::open(&outside, &a, public, MEMBER_PORT),
    ];
    // The two have one port, so SNAT gives one of them another.
    let (resolver, askers) =
        (outside.udp((INTERNET, 53)), [&a, &b].map(|it| it.udp((Ipv4Addr::UNSPECIFIED, 5353))));
    let listener = outside.enter(|| TcpListener::bind((INTERNET, 0))).unwrap();
    let connect = |_| {
        (
            a.enter(|| TcpStream::connect(listener.local_addr().unwrap())).unwrap(),
            listener.accept().unwrap().0,
        )
    };
    let mut doomed = Vec::from_iter((0..16).map(connect));

    // In the second turn, the copies themselves are copied.
    for node in site.gateways() {
        let ask = |asker: &std::net::UdpSocket| -> SocketAddr {
            asker.send_to(b"?", (INTERNET, 53)).unwrap();
            resolver.recv_from(&mut [0]).unwrap().1
        };
        resolver.set_read_timeout(Some(TIMEOUT)).unwrap();
        let callers = askers.each_ref().map(ask);
        site.deuteron(&format!("node drain {node}")).succeeds();
        site.control(&format!("kill {node}"));

        for (asker, caller) in askers.iter().zip(callers) {
            resolver.send_to(b"!", caller).unwrap();
            asker.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
            asker.recv(&mut [0]).unwrap();
        }
        for conversation in &conversations {
            conversation.server_speaks();
            conversation.client_speaks();
        }
        for (number, (inner, outer)) in doomed.drain(..8).enumerate() {
            if number % 2 == 0 {
                assert_reset_arrives(outer, inner)
            } else {
                assert_reset_arrives(inner, outer)
            }
        }
        site.control(&format!("start {node}"));
        site.deuteron(&format!("node undrain {node}")).succeeds();
        site.settle();
    }
}
