//! What one change costs, counted in fragments recomputed and flows sent. It must not grow with the cloud.

use std::collections::BTreeSet;

use deuteron_ofcontroller::compiler::{Item, Subject};
use deuteron_ofcontroller::pipeline::{Table, TunnelTable};
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Key, Mac, Neighbour, Node, Port, Router, SecurityGroup};

use crate::estate::{Cost, Estate, GATEWAYS, Net, flat};

pub struct Tenant {
    pub network: Net,
    router: Id<Router>,
    pub group: Id<SecurityGroup>,
    pub guests: Vec<Port>,
}

/// A network behind a router, with a guest on each of `nodes`. The first has a floating IP.
pub fn tenant(estate: &mut Estate, outside: Net, nodes: impl IntoIterator<Item = usize>) -> Tenant {
    let (network, group) = (estate.overlay(false), estate.group());
    let router = estate.router(network);
    estate.gateway(router, outside);
    let guests: Vec<_> = nodes.into_iter().map(|node| estate.guest(network, node, Some(group))).collect();
    guests.first().map(|guest| estate.floating_ip(router, outside, guest));
    Tenant { network, router, group, guests }
}

pub fn nodes(estate: &Estate, numbers: impl IntoIterator<Item = usize>) -> BTreeSet<Id<Node>> {
    numbers.into_iter().map(|number| estate.nodes[number]).collect()
}

pub fn touched(cost: &Cost) -> BTreeSet<Id<Node>> {
    cost.by_node().into_keys().collect()
}

fn flows_in(estate: &Estate, node: usize, bridge: Bridge, table: impl Into<u8>) -> usize {
    let (program, table) = (estate.compiler.program(&(estate.nodes[node], bridge)), table.into());
    program.items().filter(|item| matches!(item, Item::Flow(flow) if flow.table() == table)).count()
}

/// Fragments, nodes and flows, for one more of each thing. Each tenant has five guests on five nodes.
fn costs(size: usize) -> [(&'static str, [usize; 3]); 4] {
    let mut estate = Estate::new(GATEWAYS + size);
    let outside = estate.network(flat(), true);
    let places = |first| (first..first + 5).map(move |node| GATEWAYS + node % size);
    let tenants: Vec<_> = (0..size).map(|first| tenant(&mut estate, outside, places(first))).collect();
    let (own, unrouted) = (&tenants[0], estate.overlay(false));
    places(0).for_each(|node| drop(estate.guest(unrouted, node, Some(own.group))));
    estate.compile();
    let mut count = |change: &dyn Fn(&mut Estate)| {
        change(&mut estate);
        let cost = estate.cost();
        [cost.fragments.len(), cost.by_node().len(), cost.flows()]
    };
    let add_router = |estate: &mut Estate| {
        let router = estate.router(unrouted);
        estate.gateway(router, outside);
    };
    [
        ("port", count(&|estate| drop(estate.guest(own.network, GATEWAYS + 5, Some(own.group))))),
        ("rule", count(&|estate| estate.rule(own.group, Some(22)))),
        ("floating IP", count(&|estate| drop(estate.floating_ip(own.router, outside, &own.guests[1])))),
        ("router", count(&add_router)),
    ]
}

#[test]
fn a_change_costs_the_same_in_a_cloud_ten_times_larger() {
    let small = costs(20);
    assert_eq!(small, costs(200));
    let most = [[4, 9, 112], [2, 6, 12], [2, 9, 45], [23, 8, 315]];
    for ((what, counts), most) in small.into_iter().zip(most) {
        let is_within = counts.iter().zip(most).all(|(count, most)| (1..=most).contains(count));
        assert!(is_within, "a {what} takes {counts:?} fragments, nodes and flows: {small:?}");
    }
}

#[test]
fn only_a_node_with_an_open_port_lists_remote_ports_on_br_int() {
    let mut estate = Estate::new(3);
    let (network, group) = (estate.overlay(false), estate.group());
    for (node, group) in [(0, Some(group)), (1, Some(group)), (2, None)] {
        estate.guest(network, node, group);
    }
    estate.compile();
    let listed =
        |estate: &Estate| [1, 2].map(|node| flows_in(estate, node, Bridge::Integration, Table::L2Lookup));
    let [secured, open] = listed(&estate);
    estate.guest(network, 0, Some(group));
    estate.compile();
    assert_eq!(listed(&estate), [secured, open + 1]);
}

#[test]
fn two_thousand_routers_stay_off_each_others_nodes() {
    const SIZE: usize = 200;
    let mut estate = Estate::new(GATEWAYS + SIZE);
    let outside = estate.network(flat(), true);
    let tenants: Vec<_> = (0..2000).map(|it| tenant(&mut estate, outside, [GATEWAYS + it % SIZE])).collect();
    let (network, own) = (estate.overlay(false), &tenants[0]);
    let guest = estate.guest(own.network, GATEWAYS, Some(own.group));
    estate.guest(network, GATEWAYS, Some(own.group));
    estate.compile();
    let known = |estate: &Estate, node| flows_in(estate, node, Bridge::Integration, Table::StaticNeighbours);
    assert!(known(&estate, 0) > 4000 && known(&estate, GATEWAYS + 1) < 50);

    let concerned = nodes(&estate, 0..=GATEWAYS);
    let check = |estate: &mut Estate, what: &str, most_fragments| {
        let cost = estate.cost();
        assert!(cost.fragments.len() <= most_fragments, "{what}: {:?}", cost.fragments);
        assert!(cost.flows() > 0 && touched(&cost).is_subset(&concerned), "{what} touches other nodes");
    };
    let router = estate.router(network);
    check(&mut estate, "a router", 5);
    estate.gateway(router, outside);
    check(&mut estate, "a gateway", 14);
    let floating = estate.floating_ip(own.router, outside, &guest);
    check(&mut estate, "a floating IP", 2);

    // Whatever MAC the record has, the nodes are told the floating IP's.
    let (address, mac) = (floating.fixed_ips[0].ip_address, Mac([2, 0, 0, 0, 0, 1]));
    let neighbour = Neighbour {
        key: Key(1),
        network: outside.id,
        address,
        mac,
        learned_at: Default::default(),
        project_id: String::new(),
        advertised: None,
    };
    estate.model.put(neighbour).unwrap();
    let cost = estate.cost();
    assert_eq!(cost.fragments.len(), 2);
    let certain =
        |item: &&Item| matches!(item, Item::Flow(flow) if flow.table() == Table::StaticNeighbours as u8);
    let told = cost.sent[&(estate.nodes[GATEWAYS + 1], Bridge::Integration)].iter().find(certain).unwrap();
    assert!(told.to_string().contains(&format!("{:#x}", u128::from(floating.mac))), "{told}");
}

#[test]
fn an_external_networks_flood_lists_stay_on_its_gateways() {
    for (is_overlay, lists) in [(false, 0), (true, 2)] {
        let mut estate = Estate::new(GATEWAYS + 1);
        let outside = if is_overlay { estate.overlay(true) } else { estate.network(flat(), true) };
        let inside = tenant(&mut estate, outside, [GATEWAYS]).network;
        estate.compile();
        let count = |node, network: Net| {
            let program = estate.compiler.program(&(estate.nodes[node], Bridge::Tunnel));
            let is_list = |item: &&Item| {
                matches!(item, Item::Flow(flow)
                    if flow.table() == TunnelTable::Locate as u8 && flow.cookie() == 2 << 32 | u64::from(network.key.0))
            };
            program.items().filter(is_list).count()
        };
        assert_eq!([count(0, outside), count(GATEWAYS, outside), count(GATEWAYS, inside)], [lists, 0, 2]);
    }
}

#[test]
fn one_network_and_group_of_five_thousand_ports_change_in_small_steps() {
    const SIZE: usize = 1000;
    let mut estate = Estate::new(SIZE + 1);
    let (network, elsewhere, group) = (estate.overlay(false), estate.overlay(false), estate.group());
    (0..5000).for_each(|number| drop(estate.guest(network, number % SIZE, Some(group))));
    estate.compile();
    let on_others = |cost: &Cost, estate: &Estate, own: usize| {
        let counts = cost.by_node().into_iter().filter(|&(node, _)| node != estate.nodes[own]);
        let counts: Vec<_> = counts.map(|(_, flows)| flows).collect();
        (counts.len(), counts.into_iter().max().unwrap())
    };

    estate.guest(elsewhere, 0, Some(group));
    let member = estate.cost();
    assert!(member.fragments.len() <= 3, "{:?}", member.fragments);
    assert_eq!(on_others(&member, &estate, 0), (SIZE - 1, 1));

    // A protocol's first rule with a port also brings the flow for later fragments.
    for (port, flows) in [(22, 2), (80, 1)] {
        estate.rule(group, Some(port));
        let rule = estate.cost();
        assert_eq!(rule.fragments.len(), 2);
        assert_eq!(rule.by_node().into_values().collect::<Vec<_>>(), [flows; SIZE]);
    }

    // Its address, its node, and its place in the group.
    estate.guest(network, 0, Some(group));
    let port = estate.cost();
    assert!(port.fragments.len() == 2 && !port.fragments.contains(&Subject::Record(network.id.into())));
    assert_eq!(on_others(&port, &estate, 0), (SIZE - 1, 3));

    estate.guest(network, SIZE, Some(group));
    let joining = estate.cost();
    assert!(joining.fragments.len() <= 3, "{:?}", joining.fragments);
    let others = joining.sent.iter().filter(|(bridge, _)| bridge.0 != estate.nodes[SIZE]);
    let hops = |item: &Item| item.to_string().matches("tun_dst").count();
    let lists: Vec<_> = others.flat_map(|(_, items)| items).map(hops).filter(|&hops| hops > 1).collect();
    assert!((20..100).contains(&lists.len()) && lists.iter().all(|&hops| hops < 50), "{lists:?}");
}

#[test]
fn one_more_interface_recomputes_none_of_the_routers_other_networks() {
    let mut estate = Estate::new(1);
    let first = estate.overlay(false);
    let router = estate.router(first);
    estate.guest(first, 0, None);
    estate.compile();
    let second = estate.overlay(false);
    estate.interface(router, second);
    assert!(!estate.cost().fragments.contains(&Subject::Record(first.id.into())));
}
