//! Subports, by raw frames, as not every kernel has VLAN interfaces.

use deuteron_tests::frame::{self, Arp, BROADCAST, Station, marked, parse_mac, with_vlan};
use deuteron_tests::packet::End;
use deuteron_tests::{Capture, Guest, Lab, Link, QUIET, Record, json, wait_for, wait_until};

use crate::support::{apply, assert_exported, trace_delivers, trace_drops};

fn station(port: &Record) -> Station {
    let ip = port["fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap();
    Station { mac: parse_mac(port.text("mac_address")), ip }
}

fn dhcp_discover(client: Station) -> Vec<u8> {
    let options = [99, 130, 83, 99, 53, 1, 1, 255];
    let message =
        [&[1, 1, 6, 0, 1, 2, 3, 4][..], &[0; 20], &client.mac, &[0; 202], &options, &[0; 56]].concat();
    let nobody = End { mac: client.mac, ip: [0; 4].into() };
    nobody.to(End { mac: BROADCAST, ip: [255; 4].into() }).udp_with(68, 67, &message)
}

fn tags(capture: &Capture, mark: &str) -> Vec<Option<u16>> {
    capture.tags(|frame| frame::has_mark(frame, mark))
}

/// Asserts that frames pass both ways, and are tagged at the trunk's end alone.
#[track_caller]
fn exchange(lab: &Lab, vm: &Guest, subport: Station, vlan: u16, peer: &Guest) {
    let (at_vm, at_peer) = (Capture::start(lab, &vm.name), Capture::start(lab, &peer.name));
    vm.eth0().send(&with_vlan(&marked(subport, peer.station(), "out"), vlan));
    wait_for(|| tags(&at_peer, "out"), [None]);
    peer.eth0().send(&marked(peer.station(), subport, "in"));
    wait_for(|| tags(&at_vm, "in"), [Some(vlan)]);
}

#[test]
fn subports_are_ports_of_their_own_that_go_where_their_parent_goes() {
    let lab = Lab::up("--nodes 3");
    let api = &lab.api;
    let [native, red, blue] = [("vlan", 1), ("vxlan", 2), ("vlan", 3)]
        .map(|(kind, n)| api.network(kind, &format!("10.{n}.0.0/24")));
    let [on_native, on_red, on_blue] =
        [("native", &native), ("red", &red), ("blue", &blue)].map(|(name, it)| lab.guest(name, "node2", it));
    let closed = api.create("security_group", json!({}));
    let ports = [
        api.port(&red, json!({})),
        api.port(&blue, json!({})),
        api.port(&red, json!({})),
        api.port(&red, json!({"security_groups": [closed.id()]})),
    ];
    let [first, second, twin, guarded] = ports.each_ref().map(station);
    let subports = Vec::from_iter(ports.iter().zip(101..).map(
        |(port, vlan)| json!({"port_id": port.id(), "segmentation_type": "vlan", "segmentation_id": vlan}),
    ));
    let parent = api.port(&native, json!({}));
    let trunk = api.create("trunk", json!({"port_id": parent.id(), "sub_ports": subports[..1]}));
    let vm = lab.boot("vm", "node1", &parent);
    api.act(&trunk, "add_subports", json!({"sub_ports": subports[1..]}));

    let works_on = |node: &str| {
        for port in &ports {
            let state = |port: Record| json!([port["device_owner"], port["binding:host_id"], port["status"]]);
            wait_for(|| state(api.show(port)), json!(["trunk:subport", node, "ACTIVE"]));
        }
        api.wait_for_status(&trunk, "ACTIVE");
        apply(&lab);
        vm.ping(on_native.ip());
        exchange(&lab, &vm, first, 101, &on_red);
        exchange(&lab, &vm, second, 102, &on_blue);
    };
    works_on("node1");
    assert_exported(&lab, "trunk", &trunk);
    trace_delivers(&lab, &format!("{} {}", ports[0].id(), on_red.port.id()));
    trace_drops(&lab, &format!("{} {}", on_red.port.id(), ports[3].id()), "no_ingress_rule");

    let (capture, link) = (Capture::start(&lab, "vm"), vm.eth0());
    link.send(&with_vlan(&dhcp_discover(second), 102));
    let is_offer = |it: &[u8]| it.get(34..38) == Some(&[0, 67, 0, 68]) && it[58..62] == second.ip.octets();
    wait_for(|| capture.tags(is_offer), [Some(102)]);
    link.send(&with_vlan(&Arp::request(twin, on_red.ip()).to_frame(), 103));
    let reply = Some(Arp { is_reply: true, sender: on_red.station(), target: twin });
    wait_for(|| capture.tags(|frame| Arp::parse(frame) == reply).first().copied(), Some(Some(103)));
    link.send(&with_vlan(&marked(first, twin, "twin"), 101));
    wait_for(|| tags(&capture, "twin"), [Some(103)]);
    on_red.eth0().send(&marked(on_red.station(), Station::EVERYONE, "all"));
    wait_for(|| tags(&capture, "all").len(), 2);

    let [mut at_native, mut at_red, mut at_blue] = [&on_native, &on_red, &on_blue].map(|it| it.eth0());
    at_red.send(&marked(on_red.station(), guarded, "stray"));
    let (as_subport, as_parent) =
        (marked(first, on_red.station(), "stray"), marked(vm.station(), on_native.station(), "stray"));
    for (frame, vlans) in [
        (&as_subport, &[][..]),
        (&as_subport, &[102]),
        (&as_subport, &[103]),
        (&as_subport, &[999]),
        (&as_parent, &[999]),
        (&as_subport, &[101, 101]),
        (&as_subport, &[102, 101]),
    ] {
        link.send(&vlans.iter().fold(frame.clone(), |frame, &vlan| with_vlan(&frame, vlan)));
    }
    Link::assert_delivered("stray", &mut [], &mut [&mut at_native, &mut at_red, &mut at_blue]);
    assert_eq!(tags(&capture, "stray"), []);
    let mut flooded = tags(&capture, "all");
    flooded.sort();
    assert_eq!(flooded, [Some(101), Some(103)]);

    // Each br-ex has learned where the subport on a VLAN network was, and the guest says nothing from its MAC.
    lab.control("migrate vm --node node3");
    let capture = Capture::start(&lab, "vm");
    wait_until("a silent subport is reached on its new node", || {
        at_blue.send(&marked(on_blue.station(), second, "moved"));
        tags(&capture, "moved").contains(&Some(102))
    });
    works_on("node3");

    api.act(&trunk, "remove_subports", json!({"sub_ports": [{"port_id": ports[0].id()}]}));
    api.wait_for_status(&ports[0], "DOWN");
    assert_eq!(api.show(&ports[0])["device_owner"], "");
    apply(&lab);
    let capture = Capture::start(&lab, "vm");
    vm.eth0().send(&with_vlan(&marked(first, on_red.station(), "removed"), 101));
    at_red.send(&marked(on_red.station(), first, "removed"));
    exchange(&lab, &vm, twin, 103, &on_red);
    std::thread::sleep(QUIET);
    assert_eq!((at_red.count("removed"), tags(&capture, "removed")), (0, vec![]));
}
