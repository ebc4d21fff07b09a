//! Who can put a packet into a network by tunnel.

use deuteron_tests::frame::{self, parse_mac};
use deuteron_tests::packet::End;
use deuteron_tests::site::{INTERNET, Site};
use deuteron_tests::{Lab, Link, QUIET, json, wait_until};

const VXLAN: u16 = 4789;
const STRANGER: End =
    End { mac: [2, 0, 0, 0, 0, 9], ip: std::net::IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 200)) };

fn tunnel_end(lab: &Lab, node: &str) -> End {
    let ip = lab.parts.node(node).unwrap().tunnel_ip();
    let script =
        format!("ip -br link show $(ip -o address show to {ip} | awk '{{print $2}}') | awk '{{print $3}}'");
    End { mac: parse_mac(lab.exec(node, &script).trim()), ip: ip.into() }
}

#[test]
fn a_node_hears_only_the_nodes_of_the_network_and_no_longer_one_that_is_revoked() {
    let lab = Lab::up("--nodes 4");
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    a.wait_to_reach(b.ip());
    let [node1, node2, node3, node4] = ["node1", "node2", "node3", "node4"].map(|it| tunnel_end(&lab, it));
    let (cable, mut at_a) = (lab.host("wire").link("node1-eth0"), a.eth0());
    let id = network["provider:segmentation_id"].as_u64().unwrap();
    let send = |from: End, mark: &str| {
        let header = (1 << 59 | id << 8).to_be_bytes();
        let payload = [&header[..], &frame::marked(b.station(), a.station(), mark)].concat();
        cable.send(&from.to(node1).udp_with(50_000, VXLAN, &payload));
    };
    send(STRANGER, "foreign");
    send(node3, "foreign");
    send(node2, "own");
    Link::assert_delivered("own", &mut [&mut at_a], &mut []);
    assert_eq!(at_a.count("foreign"), 0);

    // Nodes join and leave, and a port is heard from the moment that it is active.
    let pings = a.ping_during(b.ip(), || {
        let c = lab.guest("c", "node3", &network);
        lab.api.wait_for_status(&c.port, "ACTIVE");
        lab.wait_for_caches();
        send(node3, "joined");
        at_a.expect_mark("joined");
        lab.control("migrate c --node node4");
        c.wait_to_reach(a.ip());
    });
    pings.assert_none_lost();

    lab.deuteron("node revoke node2").succeeds();
    b.wait_to_lose(a.ip());
    lab.wait_for_caches();
    let mut at_b = b.eth0();
    a.eth0().send(&frame::marked(a.station(), b.station(), "for the revoked"));
    a.eth0().send(&frame::marked(a.station(), frame::Station::EVERYONE, "for the revoked"));
    send(node2, "foreign");
    send(node3, "foreign");
    send(node4, "still");
    Link::assert_delivered("still", &mut [&mut at_a], &mut []);
    assert_eq!((at_a.count("foreign"), at_b.count("for the revoked")), (0, 0));
    let traced = lab.deuteron(&format!("trace {} {}", a.port.id(), b.port.id())).exits(1);
    assert!(traced.contains("node2 is revoked"), "{traced}");
    let told = lab.deuteron("doctor").stdout;
    assert!(told.contains("node2 is revoked") && !told.contains("Start deuteron-agent"), "{told}");
}

#[test]
fn no_guests_tunnel_packet_for_a_node_reaches_a_physical_network() {
    let site = Site::up();
    let [node1, node2] = ["node1", "node2"].map(|node| tunnel_end(&site, node));
    let inside = site.inside("vxlan", "10.1.0.0/24");
    let (shared, floating) =
        (site.guest("shared", "node3", &inside), site.guest("floating", "node1", &inside));
    site.floating_ip(&floating.port);
    let bare = json!({"external_gateway_info": {"network_id": site.external.id(), "enable_snat": false}});
    let bare = site.api.create("router", bare);
    // Half of the underlay's prefix, so that the other half is routed out.
    let copy = site.behind(&bare, "vxlan", "192.0.2.128/25");
    let unmasked = site.guest("unmasked", "node3", &copy);
    let open =
        site.boot("open", "node1", &site.api.port(&site.external, json!({"port_security_enabled": false})));
    site.settle();
    let mut uplinks = site.uplinks();
    let mut count = |mark: &str| uplinks.iter_mut().map(|(_, link)| link.count(mark)).sum::<usize>();

    for guest in [&shared, &floating, &unmasked, &open] {
        let socket = guest.udp((guest.ip(), 0));
        for (to, port, case) in [(node1.ip, 9, "plain"), (INTERNET.into(), VXLAN, "elsewhere")] {
            let mark = format!("{case} from {}", guest.name);
            wait_until(&mark, || {
                socket.send_to(format!("<{mark}>").as_bytes(), (to, port)).unwrap();
                count(&mark) > 0
            });
        }
        for (port, size) in [(VXLAN, 0), (6081, 0), (VXLAN, 3000)] {
            socket.send_to(&[&b"<tunnel>"[..], &vec![0; size]].concat(), (node1.ip, port)).unwrap();
        }
    }
    let forged = node2.with_mac(open.station().mac).to(node1.with_mac(frame::Station::EVERYONE.mac));
    open.eth0().send(&forged.udp_with(50_000, VXLAN, b"<tunnel>"));
    open.eth0().send(&forged.ip(47, b"<tunnel>"));
    open.eth0().send(&forged.udp_with(50_000, 9, b"<last>"));
    wait_until("the last has left", || count("last") > 0);
    std::thread::sleep(QUIET);
    assert_eq!(count("tunnel"), 0);

    let traced = site.deuteron(&format!("trace {} {} --udp {VXLAN}", shared.port.id(), node1.ip)).exits(1);
    assert!(traced.contains("passes no tunnel packet"), "{traced}");
}
