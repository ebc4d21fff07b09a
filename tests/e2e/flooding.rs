//! Broadcast and multicast reach each other guest of the network once.

use std::net::Ipv4Addr;

use deuteron_tests::frame::{self, Station};
use deuteron_tests::{Lab, Link, json, wait_for, wait_until};

fn floods_once(network_type: &str) {
    let lab = Lab::up("--nodes 3");
    let network = lab.api.network(network_type, "10.0.0.0/24");
    let guests = [("a", "node1"), ("b", "node1"), ("c", "node2"), ("d", "node2"), ("e", "node3")]
        .map(|(name, node)| lab.guest(name, node, &network));
    lab.settle();

    let [mut a, mut b, mut c, mut d, mut e] = guests.each_ref().map(|guest| guest.eth0());
    let targets = [
        ("broadcast", Station::EVERYONE),
        ("link-local group", Station::multicast([224, 0, 0, 251].into())),
        ("group", Station::multicast([239, 1, 2, 3].into())),
    ];
    for (mark, target) in targets {
        a.send(&frame::marked(guests[0].station(), target, mark));
        Link::assert_delivered(mark, &mut [&mut b, &mut c, &mut d, &mut e], &mut [&mut a]);
    }
    a.send(&frame::marked(guests[0].station(), guests[2].station(), "unicast"));
    Link::assert_delivered("unicast", &mut [&mut c], &mut [&mut a, &mut b, &mut d, &mut e]);
}

#[test]
fn on_an_overlay() {
    floods_once("vxlan");
}

#[test]
fn on_a_vlan() {
    floods_once("vlan");
}

#[test]
fn a_guest_that_joins_a_group_gets_its_datagrams() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("geneve", "10.0.0.0/24");
    let (a, b) = (lab.guest("a", "node1", &network), lab.guest("b", "node2", &network));
    lab.settle();

    let group = Ipv4Addr::new(239, 1, 2, 3);
    let member = b.udp((group, 5000));
    member.join_multicast_v4(&group, &b.ip()).unwrap();
    a.udp((a.ip(), 0)).send_to(b"hello", (group, 5000)).unwrap();
    let mut datagram = [0; 5];
    let (_, sender) = member.recv_from(&mut datagram).unwrap();
    assert_eq!((&datagram, sender.ip()), (b"hello", a.ip().into()));
}

/// With no gateway, two other nodes watch the rest.
fn wide_lab(nodes: usize) -> (Lab, Vec<usize>) {
    let lab =
        Lab::up_with(&format!("--nodes {nodes} --compute-only {nodes}"), "[deuteron]\nflood_fanout = 3\n");
    let count = || (1..=nodes).map(|number| peers_heard(&lab, number)).sum::<usize>();
    wait_for(count, 2 * (nodes - 1) + 2 * (nodes - 2));
    let watchers = (1..=nodes).filter(|&number| peers_heard(&lab, number) > 2).collect();
    (lab, watchers)
}

fn peers_heard(lab: &Lab, number: usize) -> usize {
    let find = "ovs-vsctl --bare --columns=name find interface bfd_status:forwarding=true";
    lab.exec(&format!("node{number}"), find).matches("pvx").count()
}

#[test]
fn a_node_replaces_a_dead_watcher_and_loses_no_packet() {
    let (lab, watchers) = wide_lab(4);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let others = Vec::from_iter((1..=4).filter(|number| !watchers.contains(number)));
    let [a, b] = [0, 1].map(|it| lab.guest(&format!("g{it}"), &format!("node{}", others[it]), &network));
    lab.settle();
    a.ping(b.ip());
    let pings = a.ping_during(b.ip(), || {
        lab.exec("wire", &format!("ip link set node{}-eth0 down", watchers[0]));
        wait_until("it is missed", || peers_heard(&lab, others[0]) < 2);
        wait_until("they hear each other", || others.iter().all(|&it| peers_heard(&lab, it) == 2));
    });
    pings.assert_none_lost();
}

#[test]
fn both_watchers_are_replaced_when_they_are_cut_off() {
    let (lab, watchers) = wide_lab(4);
    watchers.iter().for_each(|it| drop(lab.exec("wire", &format!("ip link set node{it}-eth0 down"))));
    let other = (1..=4).find(|number| !watchers.contains(number)).unwrap();
    wait_for(|| peers_heard(&lab, other), 0);
    wait_for(|| peers_heard(&lab, other), 1);
}

#[test]
fn relays_carry_a_flood_that_is_for_too_many_nodes() {
    let (lab, _) = wide_lab(5);
    let network = lab.api.network("vxlan", "10.0.0.0/24");
    let boot = |number| {
        let port =
            lab.api.port(&network, json!({"name": format!("g{number}"), "port_security_enabled": false}));
        lab.boot(&format!("g{number}"), &format!("node{number}"), &port)
    };
    let guests: Vec<_> = (1..=5).map(boot).collect();
    lab.settle();

    let unknown = Station { mac: [2, 0, 0, 0, 0, 9], ip: [10, 0, 0, 250].into() };
    for (index, guest) in guests.iter().enumerate() {
        let mut links: Vec<_> = guests.iter().map(|guest| guest.eth0()).collect();
        let mut own = links.remove(index);
        let mut cable = lab.host("wire").link(&format!("node{}-eth0", index + 1));
        for (kind, target) in [("broadcast", Station::EVERYONE), ("unknown", unknown)] {
            let mark = format!("{kind} {index}");
            own.send(&frame::marked(guest.station(), target, &mark));
            Link::assert_delivered(&mark, &mut links.iter_mut().collect::<Vec<_>>(), &mut [&mut own]);
            // These five names fall into parts of two, two and node5 alone, so every sender saves a copy.
            let has_mark = |frame: &&Vec<u8>| frame.windows(mark.len()).any(|bytes| bytes == mark.as_bytes());
            assert_eq!(
                cable.received().iter().filter(has_mark).count(),
                if index == 4 { 2 } else { 3 },
                "copies of {mark}"
            );
        }
    }
    // An open port's address is asked for by broadcast, which a trace must follow through the relay.
    for number in 2..=5 {
        guests[0].ping(guests[number - 1].ip());
        lab.deuteron(&format!("trace g1 g{number}")).succeeds();
    }

    // Of node1 and node3, one relays for node5. The other takes over when it drains, or loses its tunnels.
    let broadcast =
        |mark| guests[4].eth0().send(&frame::marked(guests[4].station(), Station::EVERYONE, mark));
    let (mut cable, mut at_first) = (lab.host("wire").link("node1-eth0"), guests[0].eth0());
    broadcast("who relays");
    Link::assert_delivered("who relays", &mut [&mut at_first], &mut []);
    let (relay, served) = if cable.count("who relays") == 1 { ("node1", 2) } else { ("node3", 0) };
    let mut served = guests[served].eth0();
    let mut cable = lab.host("wire").link(&format!("{relay}-eth0"));
    let mut copies_on_its_cable = |mark| {
        broadcast(mark);
        Link::assert_delivered(mark, &mut [&mut served], &mut []);
        cable.received().iter().filter(|frame| frame::has_mark(frame, mark)).count()
    };
    lab.deuteron(&format!("node drain {relay}")).succeeds();
    assert_eq!(copies_on_its_cable("drained"), 0);
    lab.deuteron(&format!("node undrain {relay}")).succeeds();
    lab.settle();
    assert_eq!(copies_on_its_cable("back"), 1);

    lab.exec("wire", &format!("ip link set {relay}-eth0 down"));
    wait_until("another relay serves", || {
        broadcast("dead");
        served.count("dead") > 0
    });
}
