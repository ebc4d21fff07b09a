//! What one change costs, counted in subjects recomputed and flows sent. It must not grow with the cloud.

use std::collections::BTreeSet;

use deuteron_ofcontroller::compiler::{Item, Subject};
use deuteron_ofcontroller::pipeline::{Table, TunnelTable};
use deuteron_protocol::Bridge;
use deuteron_topology::{Id, Key, Mac, Neighbour, Node, Port, Router, SecurityGroup};

use crate::deployment::{Cost, Deployment, GATEWAYS, Net, flat};

pub struct Tenant {
    pub network: Net,
    router: Id<Router>,
    pub group: Id<SecurityGroup>,
    pub guests: Vec<Port>,
}

/// A network behind a router, with a guest on each of `nodes`. The first has a floating IP.
pub fn tenant(deployment: &mut Deployment, outside: Net, nodes: impl IntoIterator<Item = usize>) -> Tenant {
    let (network, group) = (deployment.overlay(false), deployment.group());
    let router = deployment.router(network);
    deployment.gateway(router, outside);
    let guests: Vec<_> = nodes.into_iter().map(|node| deployment.guest(network, node, Some(group))).collect();
    guests.first().map(|guest| deployment.floating_ip(router, outside, guest));
    Tenant { network, router, group, guests }
}

pub fn nodes(deployment: &Deployment, numbers: impl IntoIterator<Item = usize>) -> BTreeSet<Id<Node>> {
    numbers.into_iter().map(|number| deployment.nodes[number]).collect()
}

pub fn touched(cost: &Cost) -> BTreeSet<Id<Node>> {
    cost.by_node().into_keys().collect()
}

fn flows_in(deployment: &Deployment, node: usize, bridge: Bridge, table: impl Into<u8>) -> usize {
    let (program, table) = (deployment.compiler.program(&(deployment.nodes[node], bridge)), table.into());
    program.items().filter(|item| matches!(item, Item::Flow(flow) if flow.table() == table)).count()
}

/// Subjects, nodes and flows, for one more of each thing. Each tenant has five guests on five nodes.
fn costs(size: usize) -> [(&'static str, [usize; 3]); 4] {
    let mut deployment = Deployment::new(GATEWAYS + size);
    let outside = deployment.network(flat(), true);
    let places = |first| (first..first + 5).map(move |node| GATEWAYS + node % size);
    let tenants: Vec<_> = (0..size).map(|first| tenant(&mut deployment, outside, places(first))).collect();
    let (own, unrouted) = (&tenants[0], deployment.overlay(false));
    places(0).for_each(|node| drop(deployment.guest(unrouted, node, Some(own.group))));
    deployment.compile();
    let mut count = |change: &dyn Fn(&mut Deployment)| {
        change(&mut deployment);
        let cost = deployment.cost();
        [cost.subjects.len(), cost.by_node().len(), cost.flows()]
    };
    let add_router = |deployment: &mut Deployment| {
        let router = deployment.router(unrouted);
        deployment.gateway(router, outside);
    };
    [
        ("port", count(&|deployment| drop(deployment.guest(own.network, GATEWAYS + 5, Some(own.group))))),
        ("rule", count(&|deployment| deployment.rule(own.group, Some(22)))),
        (
            "floating IP",
            count(&|deployment| drop(deployment.floating_ip(own.router, outside, &own.guests[1]))),
        ),
        ("router", count(&add_router)),
    ]
}

#[test]
fn a_change_costs_the_same_in_a_cloud_ten_times_larger() {
    let small = costs(20);
    assert_eq!(small, costs(200));
    let most = [[4, 9, 113], [2, 6, 12], [2, 9, 45], [23, 8, 315]];
    for ((what, counts), most) in small.into_iter().zip(most) {
        let is_within = counts.iter().zip(most).all(|(count, most)| (1..=most).contains(count));
        assert!(is_within, "a {what} takes {counts:?} subjects, nodes and flows: {small:?}");
    }
}

#[test]
fn only_a_node_with_an_open_port_lists_remote_ports_on_br_int() {
    let mut deployment = Deployment::new(3);
    let (network, group) = (deployment.overlay(false), deployment.group());
    for (node, group) in [(0, Some(group)), (1, Some(group)), (2, None)] {
        deployment.guest(network, node, group);
    }
    deployment.compile();
    let listed = |deployment: &Deployment| {
        [1, 2].map(|node| flows_in(deployment, node, Bridge::Integration, Table::L2Lookup))
    };
    let [secured, open] = listed(&deployment);
    deployment.guest(network, 0, Some(group));
    deployment.compile();
    assert_eq!(listed(&deployment), [secured, open + 1]);
}

#[test]
fn two_thousand_routers_stay_off_each_others_nodes() {
    const SIZE: usize = 200;
    let mut deployment = Deployment::new(GATEWAYS + SIZE);
    let outside = deployment.network(flat(), true);
    let tenants: Vec<_> =
        (0..2000).map(|it| tenant(&mut deployment, outside, [GATEWAYS + it % SIZE])).collect();
    let (network, own) = (deployment.overlay(false), &tenants[0]);
    let guest = deployment.guest(own.network, GATEWAYS, Some(own.group));
    deployment.guest(network, GATEWAYS, Some(own.group));
    deployment.compile();
    let known = |deployment: &Deployment, node| {
        flows_in(deployment, node, Bridge::Integration, Table::StaticNeighbours)
    };
    assert!(known(&deployment, 0) > 4000 && known(&deployment, GATEWAYS + 1) < 50);

    let concerned = nodes(&deployment, 0..=GATEWAYS);
    let check = |deployment: &mut Deployment, what: &str, max_subjects| {
        let cost = deployment.cost();
        assert!(cost.subjects.len() <= max_subjects, "{what}: {:?}", cost.subjects);
        assert!(cost.flows() > 0 && touched(&cost).is_subset(&concerned), "{what} touches other nodes");
    };
    let router = deployment.router(network);
    check(&mut deployment, "a router", 5);
    deployment.gateway(router, outside);
    check(&mut deployment, "a gateway", 14);
    let floating = deployment.floating_ip(own.router, outside, &guest);
    check(&mut deployment, "a floating IP", 2);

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
    deployment.model.put(neighbour).unwrap();
    let cost = deployment.cost();
    assert_eq!(cost.subjects.len(), 2);
    let certain =
        |item: &&Item| matches!(item, Item::Flow(flow) if flow.table() == Table::StaticNeighbours as u8);
    let told =
        cost.sent[&(deployment.nodes[GATEWAYS + 1], Bridge::Integration)].iter().find(certain).unwrap();
    assert!(told.to_string().contains(&format!("{:#x}", u128::from(floating.mac))), "{told}");
}

#[test]
fn an_external_networks_flood_lists_stay_on_its_gateways() {
    for (is_overlay, lists) in [(false, 0), (true, 2)] {
        let mut deployment = Deployment::new(GATEWAYS + 1);
        let outside = if is_overlay { deployment.overlay(true) } else { deployment.network(flat(), true) };
        let inside = tenant(&mut deployment, outside, [GATEWAYS]).network;
        deployment.compile();
        let count = |node, network: Net| {
            let program = deployment.compiler.program(&(deployment.nodes[node], Bridge::Tunnel));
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
    let mut deployment = Deployment::new(SIZE + 1);
    let (network, elsewhere, group) =
        (deployment.overlay(false), deployment.overlay(false), deployment.group());
    (0..5000).for_each(|number| drop(deployment.guest(network, number % SIZE, Some(group))));
    deployment.compile();
    let on_others = |cost: &Cost, deployment: &Deployment, own: usize| {
        let counts = cost.by_node().into_iter().filter(|&(node, _)| node != deployment.nodes[own]);
        let counts: Vec<_> = counts.map(|(_, flows)| flows).collect();
        (counts.len(), counts.into_iter().max().unwrap())
    };

    deployment.guest(elsewhere, 0, Some(group));
    let member = deployment.cost();
    assert!(member.subjects.len() <= 3, "{:?}", member.subjects);
    assert_eq!(on_others(&member, &deployment, 0), (SIZE - 1, 1));

    // A protocol's first rule with a port also brings the flow for later fragments.
    for (port, flows) in [(22, 2), (80, 1)] {
        deployment.rule(group, Some(port));
        let rule = deployment.cost();
        assert_eq!(rule.subjects.len(), 2);
        assert_eq!(rule.by_node().into_values().collect::<Vec<_>>(), [flows; SIZE]);
    }

    // Its address, its node, and its place in the group.
    deployment.guest(network, 0, Some(group));
    let port = deployment.cost();
    assert!(port.subjects.len() == 2 && !port.subjects.contains(&Subject::Record(network.id.into())));
    assert_eq!(on_others(&port, &deployment, 0), (SIZE - 1, 3));

    deployment.guest(network, SIZE, Some(group));
    let joining = deployment.cost();
    assert!(joining.subjects.len() <= 3, "{:?}", joining.subjects);
    let others = joining.sent.iter().filter(|(bridge, _)| bridge.0 != deployment.nodes[SIZE]);
    let hops = |item: &Item| item.to_string().matches("tun_dst").count();
    let lists: Vec<_> = others.flat_map(|(_, items)| items).map(hops).filter(|&hops| hops > 1).collect();
    assert!((20..100).contains(&lists.len()) && lists.iter().all(|&hops| hops < 50), "{lists:?}");
}

#[test]
fn one_more_interface_recomputes_none_of_the_routers_other_networks() {
    let mut deployment = Deployment::new(1);
    let first = deployment.overlay(false);
    let router = deployment.router(first);
    deployment.guest(first, 0, None);
    deployment.compile();
    let second = deployment.overlay(false);
    deployment.interface(router, second);
    assert!(!deployment.cost().subjects.contains(&Subject::Record(first.id.into())));
}
