//! Networks see nothing of each other, and nodes know only the networks that they need.

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Guest, Lab, Link, QUIET, Record, Repeater, json};

/// A project's network, with a guest on each of two nodes. All projects use the same addresses.
pub fn project(lab: &Lab, name: &str, network_type: &str) -> (Record, [Guest; 2]) {
    let api = lab.api.in_project(name);
    let network = api.network(network_type, "10.0.0.0/24");
    let guests = [1, 2].map(|n| {
        let fields = json!({
            "mac_address": format!("fa:16:3e:00:00:0{n}"),
            "fixed_ips": [{"ip_address": format!("10.0.0.1{n}")}],
        });
        lab.boot(&format!("{name}{n}"), &format!("node{n}"), &api.port(&network, fields))
    });
    (network, guests)
}

fn projects_stay_apart(red_type: &str, blue_type: &str) {
    let lab = Lab::up("--nodes 2");
    let (_, red) = project(&lab, "red", red_type);
    let (_, blue) = project(&lab, "blue", blue_type);
    lab.settle();

    for ([from, to], strangers) in [(&red, &blue), (&blue, &red)] {
        let [mut other1, mut other2] = strangers.each_ref().map(|guest| guest.eth0());
        let mut receiver = to.eth0();
        from.ping(to.ip());
        from.exchange_tcp(to, to.ip());
        let group = Station::multicast([239, 1, 2, 3].into());
        for (mark, target) in
            [("unicast", to.station()), ("broadcast", Station::EVERYONE), ("multicast", group)]
        {
            from.eth0().send(&frame::marked(from.station(), target, mark));
            Link::assert_delivered(mark, &mut [&mut receiver], &mut [&mut other1, &mut other2]);
        }
        // The strangers send only IPv6 and ARP of their own accord.
        for stranger in [&mut other1, &mut other2] {
            assert_eq!(stranger.received().iter().find(|frame| frame[12..14] == [0x08, 0x00]), None);
        }
    }
}

#[test]
fn projects_with_the_same_addresses_on_vxlan() {
    projects_stay_apart("vxlan", "vxlan");
}

#[test]
fn projects_with_the_same_addresses_on_vlans() {
    projects_stay_apart("vlan", "vlan");
}

/// The first network of each type gets the same segmentation id.
#[test]
fn projects_with_the_same_addresses_on_different_tunnels() {
    projects_stay_apart("geneve", "gre");
}

#[test]
fn a_node_holds_no_flow_for_a_network_that_its_ports_cannot_reach() {
    let lab = Lab::up("--nodes 3");
    lab.guest("loner", "node3", &lab.api.network("vxlan", "10.9.0.0/24"));
    lab.settle();
    let before = lab.flows("node3");

    let (red, _) = project(&lab, "red", "vxlan");
    project(&lab, "blue", "vlan");
    lab.settle();
    assert_eq!(lab.flows("node3"), before);

    let visitor = lab.guest("visitor", "node3", &red);
    assert_ne!(lab.flows("node3"), before);
    lab.control(&format!("unplug {}", visitor.name));
    deuteron_tests::wait_for(|| lab.flows("node3"), before);
}

#[test]
fn nothing_loops_or_crosses_between_physical_networks_during_restarts() {
    let lab = Lab::up("--nodes 2 --physnets 2");
    let wire = lab.host("wire");
    let physnets = ["physnet1", "physnet2"];
    let mut guests = physnets.map(|physnet| {
        let fields = json!({"provider:network_type": "flat", "provider:physical_network": physnet});
        let network = lab.api.create("network", fields);
        lab.api.subnet(&network, "10.0.0.0/24", json!({}));
        ["node1", "node2"].map(|node| lab.guest(&format!("{physnet}-{node}"), node, &network).eth0())
    });
    lab.settle();
    let from_nodes = ["node1-eth0", "node1-eth1", "node1-eth2"].map(|cable| wire.link(cable));

    let senders = physnets.map(|physnet| (wire.link(physnet), physnet));
    let stranger = Station { mac: [2, 0, 0, 0, 0, 1], ip: [10, 0, 0, 250].into() };
    let broadcasts = Repeater::start(move |_| {
        for (link, physnet) in &senders {
            link.send(&frame::marked(stranger, Station::EVERYONE, physnet));
        }
    });
    for part in ["node1/agent", "server1", "node1/ovs"] {
        lab.control(&format!("kill {part}"));
        broadcasts.let_run();
        lab.control(&format!("start {part}"));
        broadcasts.let_run();
    }
    let sent = broadcasts.finish() as usize;
    std::thread::sleep(QUIET);

    for mut cable in from_nodes {
        assert_eq!(physnets.map(|physnet| cable.count(physnet)), [0, 0], "a node sent broadcasts on");
    }
    for (index, links) in guests.iter_mut().enumerate() {
        for link in links {
            link.expect_mark(physnets[index]);
            assert!(link.count(physnets[index]) <= sent, "a guest heard broadcasts twice");
            assert_eq!(link.count(physnets[1 - index]), 0, "a guest heard the other physical network");
        }
    }
}
