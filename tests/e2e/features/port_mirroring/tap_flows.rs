//! Copies to a tap service's port.

use deuteron_lab::Datapath;
use deuteron_tests::frame::{self, Station, marked, parse_mac, with_vlan};
use deuteron_tests::site::Site;
use deuteron_tests::{Capture, Guest, Lab, Link, QUIET, Record, json, wait_for, wait_until};
use reqwest::Method;

use super::{BULK_BYTES, bulk_bytes, may_fragment, send_bulk};
use crate::support::{apply, assert_exported, doctor_finds, dual_stack, trace_delivers, trace_drops, v6};

fn tap_service(lab: &Lab, port: &Record) -> Record {
    lab.api.create_at("/v2.0/taas/tap_services", "tap_service", json!({"port_id": port.id()}))
}

fn tap_flow(lab: &Lab, service: &Record, source: &Record, direction: &str) -> Record {
    let fields = json!({"tap_service_id": service.id(), "source_port": source.id(), "direction": direction});
    lab.api.create_at("/v2.0/taas/tap_flows", "tap_flow", fields)
}

#[test]
fn a_tap_service_gets_one_copy_of_each_frame_from_any_node_and_network() {
    let lab = Lab::up("--nodes 3");
    let api = &lab.api;
    let (network, apart) = (api.network("vlan", "10.1.0.0/24"), api.network("vlan", "10.2.0.0/24"));
    let [web, near, far] = [("web", "node1"), ("near", "node1"), ("far", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    let closed = api.create("security_group", json!({}));
    let analyser = lab.boot("ids", "node2", &api.port(&apart, json!({"security_groups": [closed.id()]})));
    let bystander = lab.guest("bystander", "node2", &apart);
    let service = tap_service(&lab, &analyser.port);

    let mut round = 0;
    // How many copies the analyser gets of unicast and broadcast from `web`, the same to it, and a frame between others.
    let mut copies = || {
        apply(&lab);
        round += 1;
        let (mut at_analyser, mut at_bystander) = (analyser.eth0(), bystander.eth0());
        let (everyone, mark) = (Station::EVERYONE, |case| format!("case {round}.{case}"));
        let frames = [
            (&web, far.station(), &far),
            (&web, everyone, &far),
            (&far, web.station(), &web),
            (&near, everyone, &web),
            (&near, far.station(), &far),
        ];
        for (case, (from, to, receiver)) in frames.into_iter().enumerate() {
            let mut link = receiver.eth0();
            from.eth0().send(&marked(from.station(), to, &mark(case)));
            link.expect_mark(&mark(case));
        }
        std::thread::sleep(QUIET);
        assert_eq!([0, 1, 2, 3, 4].map(|case| at_bystander.count(&mark(case))), [0; 5]);
        [0, 1, 2, 3, 4].map(|case| at_analyser.count(&mark(case)))
    };
    let sent = tap_flow(&lab, &service, &web.port, "OUT");
    api.wait_for_status(&sent, "ACTIVE");
    assert_eq!(copies(), [1, 1, 0, 0, 0]);
    let both = tap_flow(&lab, &service, &web.port, "BOTH");
    assert_eq!(copies(), [1, 1, 1, 1, 0]);
    api.delete(&sent);

    let (mut at_analyser, frame) = (analyser.eth0(), marked(web.station(), far.station(), "whole"));
    web.eth0().send(&frame);
    assert_eq!(at_analyser.expect("the copy", |it| frame::has_mark(it, "whole")), frame);
    let words = format!("{} {}", web.port.id(), far.port.id());
    assert_eq!(trace_delivers(&lab, &words).matches("copies it to port").count(), 2);
    assert_exported(&lab, "tap_flow", &both);

    let mut at_analyser = analyser.eth0();
    lab.control("lease web --renew");
    at_analyser.expect("the DHCP reply", |it| {
        it.get(34..38) == Some(&[0, 67, 0, 68]) && it[58..62] == web.ip().octets()
    });

    // The source comes to the analyser's node, and then the analyser leaves it.
    for (guest, node) in [(&web, "node2"), (&analyser, "node3")] {
        lab.control(&format!("migrate {} --node {node}", guest.name));
        api.wait_for_status(&guest.port, "ACTIVE");
        assert_eq!(copies(), [1, 1, 1, 1, 0], "with {} on {node}", guest.name);
    }

    // What a security group keeps from a port is not copied, but what it keeps in is.
    api.update(&web.port, json!({"security_groups": []}));
    apply(&lab);
    let mut at_analyser = analyser.eth0();
    far.eth0().send(&marked(far.station(), web.station(), "kept out"));
    web.eth0().send(&marked(web.station(), far.station(), "kept in"));
    Link::assert_delivered("kept in", &mut [&mut at_analyser], &mut []);
    assert_eq!(at_analyser.count("kept out"), 0);
    trace_drops(&lab, &words, "no_egress_rule");

    assert!(!doctor_finds(&lab, "mirror-down") && !doctor_finds(&lab, "mirror-mtu"));
    api.update(&apart, json!({"mtu": 1400}));
    assert!(doctor_finds(&lab, "mirror-mtu"));
    api.update(&analyser.port, json!({"admin_state_up": false}));
    api.wait_for_status(&both, "DOWN");
    assert!(doctor_finds(&lab, "mirror-down"));
    api.delete(&service);
    api.expect(404, Method::GET, &both.path(), None);
}

#[test]
fn a_provider_networks_copies_may_be_fragmented() {
    let lab = Site::on(Lab::up("--nodes 2"), json!({}));
    let (network, _) = dual_stack(&lab, &lab.router, "vlan", 1);
    let [web, peer, analyser] = [("web", "node1"), ("peer", "node1"), ("ids", "node2")]
        .map(|(name, node)| lab.guest(name, node, &network));
    let flow = tap_flow(&lab, &tap_service(&lab, &analyser.port), &web.port, "OUT");
    let (mut cable, mut at_analyser) = (lab.host("wire").link("node1-eth0"), analyser.eth0());
    wait_until("a copy may be fragmented", || {
        web.eth0().send(&marked(web.station(), peer.station(), "small"));
        cable.received().iter().any(|it| frame::has_mark(it, "small") && may_fragment(it))
    });
    let trace = trace_delivers(&lab, &format!("{} {}", web.port.id(), peer.port.id()));
    assert!(trace.contains("copies it to port"), "{trace}");

    // The analyser must not get its own traffic a second time.
    web.eth0().send(&marked(web.station(), analyser.station(), "direct"));
    at_analyser.expect_mark("direct");
    std::thread::sleep(QUIET);
    assert_eq!(at_analyser.count("direct"), 1);

    for address in [peer.ip().into(), v6(&peer)] {
        let mut at_analyser = analyser.eth0();
        send_bulk(&web, &peer, address);
        if lab.parts.datapath() == Datapath::Kernel {
            wait_until("every segment is copied", || bulk_bytes(at_analyser.received()) >= BULK_BYTES);
        }
    }
    let (capture, frame) = (Capture::start(&lab, "ids"), marked(web.station(), peer.station(), "untagged"));
    web.eth0().send(&frame);
    wait_for(|| capture.tags(|it| it == frame), [None]);

    lab.api.delete(&flow);
    wait_for(|| lab.exec("node1", "ovs-vsctl show").contains("df_default"), false);
}

#[test]
fn full_sized_copies_reach_a_tap_service_on_any_type_of_tunnel_network() {
    let lab = Lab::up("--nodes 2");
    let api = &lab.api;
    let types = [("gre", "gre"), ("vlan", "vxlan"), ("geneve", "gre")];
    for (case, (source_type, service_type)) in types.into_iter().enumerate() {
        let watched = api.network(source_type, &format!("10.1.{case}.0/24"));
        let apart = api.network(service_type, &format!("10.2.{case}.0/24"));
        api.update(&watched, json!({"mtu": watched["mtu"].as_u64().min(apart["mtu"].as_u64())}));
        let [web, peer] = ["web", "peer"].map(|name| lab.guest(&format!("{name}{case}"), "node1", &watched));
        let analyser = lab.guest(&format!("ids{case}"), "node2", &apart);
        tap_flow(&lab, &tap_service(&lab, &analyser.port), &web.port, "OUT");
        apply(&lab);

        let mut at_analyser = analyser.eth0();
        // The node opens its tunnel port for copies, and resolves the other node.
        wait_until("a small frame is copied", || {
            web.eth0().send(&marked(web.station(), peer.station(), "small"));
            at_analyser.count("small") > 0
        });
        send_bulk(&web, &peer, peer.ip().into());
        wait_until(&format!("every segment is copied from {source_type} to {service_type}"), || {
            bulk_bytes(at_analyser.received()) >= BULK_BYTES
        });
    }
}

#[test]
fn a_subport_is_copied_without_its_tag_and_gets_copies_with_its_tag() {
    let lab = Lab::up("--nodes 2");
    let (api, network) = (&lab.api, lab.api.network("vxlan", "10.1.0.0/24"));
    let trunk = |name, node, vlan: u16| -> (Guest, Record) {
        let (parent, subport) = (api.port(&network, json!({})), api.port(&network, json!({})));
        let entry = json!({"port_id": subport.id(), "segmentation_type": "vlan", "segmentation_id": vlan});
        api.create("trunk", json!({"port_id": parent.id(), "sub_ports": [entry]}));
        let guest = lab.boot(name, node, &parent);
        api.wait_for_status(&subport, "ACTIVE");
        (guest, subport)
    };
    let ((web, source), (_, destination)) = (trunk("web", "node1", 101), trunk("ids", "node2", 202));
    let peer = lab.guest("peer", "node1", &network);
    tap_flow(&lab, &tap_service(&lab, &destination), &source, "BOTH");
    apply(&lab);

    let ip = source["fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap();
    let subport = Station { mac: parse_mac(source.text("mac_address")), ip };
    let capture = Capture::start(&lab, "ids");
    web.eth0().send(&marked(web.station(), peer.station(), "the parent's"));
    let (sent, received) =
        (marked(subport, peer.station(), "sent"), marked(peer.station(), subport, "received"));
    web.eth0().send(&with_vlan(&sent, 101));
    peer.eth0().send(&received);
    wait_for(
        || [&sent, &received].map(|frame| capture.tags(|it| it == frame)),
        [[Some(202)]; 2].map(Vec::from),
    );
    assert_eq!(capture.tags(|it| frame::has_mark(it, "the parent's")), []);
}
