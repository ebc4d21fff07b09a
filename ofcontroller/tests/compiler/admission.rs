//! Whose tunnel packets a node takes, and what that costs.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_ofcontroller::compiler::Item;
use deuteron_ofcontroller::pipeline::TunnelTable;
use deuteron_ofcontroller::pipeline::register::{MARKED_ROUTER, SENDERS};
use deuteron_openflow::{Action, Field, Flow};
use deuteron_protocol::Bridge;
use deuteron_topology::{Enrolment, Meta, Node, Segment, address_number};

use crate::estate::{Estate, GATEWAYS, flat};
use crate::growth::tenant;

const PROBES: u128 = 0;

fn br_tun(estate: &Estate, node: usize) -> Vec<Flow> {
    let program = estate.compiler.program(&(estate.nodes[node], Bridge::Tunnel));
    program
        .items()
        .filter_map(|it| if let Item::Flow(flow) = it { Some(flow.decode()) } else { None })
        .collect()
}

/// The numbers of the nodes from which `receiver` takes the packets of one network or router.
fn senders(estate: &Estate, receiver: usize, mark: impl Into<u128>) -> Vec<usize> {
    let (mut mark, flows) = (mark.into(), br_tun(estate, receiver));
    let admitting = flows.iter().filter(|it| it.table == TunnelTable::Admit as u8 && !it.actions.is_empty());
    let mut for_mark = admitting.clone().filter(|flow| flow.matches.get_bits(SENDERS) == mark);
    if let Some(Action::SetField { value, .. }) = for_mark.next().map(|flow| &flow.actions[0]) {
        mark = *value;
    }
    let sources = admitting.filter(|flow| flow.matches.get_bits(SENDERS) == mark);
    let sources: BTreeSet<_> = sources.map(|flow| flow.matches.entry(Field::TunSrc).unwrap().value).collect();
    let address = |&node: &usize| address_number(estate.tunnel_address(estate.nodes[node]));
    (0..estate.nodes.len()).filter(|node| sources.contains(&address(node))).collect()
}

fn edit(estate: &mut Estate, node: usize, edit: impl FnOnce(&mut Node)) {
    let mut node = estate.model.get(estate.nodes[node]).unwrap().clone();
    edit(&mut node);
    estate.model.put(node).unwrap();
}

#[test]
fn only_holders_are_admitted_and_a_revoked_one_is_neither_heard_nor_sent_to() {
    let mut estate = Estate::new(GATEWAYS + 3);
    for node in [0, 4] {
        edit(&mut estate, node, |it| it.meta = Meta { name: format!("node{node}"), ..Meta::default() });
    }
    edit(&mut estate, 4, |node| node.facts.bridge_mappings.clear());
    let outside = estate.network(flat(), true);
    let (overlay, vlan) = (estate.overlay(false), Segment::Vlan { physnet: "wire".into(), id: 7 });
    let (router, vlan) = (estate.router(overlay), estate.network(vlan, false));
    estate.interface(router, vlan);
    estate.gateway(router, outside);
    let unrouted = estate.network(Segment::Vlan { physnet: "wire".into(), id: 8 }, false);
    [3, 4].into_iter().for_each(|node| drop(estate.guest(unrouted, node, None)));
    estate.guest(vlan, 3, None);
    estate.guest(overlay, 4, None);
    estate.compile();
    let to_gateway = u128::from(estate.model.get(router).unwrap().key) | MARKED_ROUTER.mask();
    let admitted = |estate: &Estate| {
        [(3, overlay.key.into()), (3, unrouted.key.into()), (1, to_gateway), (3, PROBES)]
            .map(|(receiver, mark): (_, u128)| senders(estate, receiver, mark))
    };
    assert_eq!(admitted(&estate), [vec![0, 1, 2, 3, 4], vec![4], vec![0, 1, 2, 3, 4], vec![0, 1, 2, 4, 5]]);
    for (receiver, mark) in [(5, overlay.key.into()), (5, to_gateway), (1, outside.key.into())] {
        assert_eq!(senders(&estate, receiver, mark), [0; 0]);
    }
    let lists = |estate: &Estate| {
        let address = format!("{}->tun_dst", estate.tunnel_address(estate.nodes[4]));
        br_tun(estate, 3).iter().filter(|flow| flow.to_string().contains(&address)).count()
    };
    let elections = |estate: &Estate| {
        br_tun(estate, 1).iter().filter(|flow| flow.to_string().contains("bundle_load")).count()
    };
    assert_eq!((lists(&estate), elections(&estate)), (4, 1));

    for host in ["node0", "node4"] {
        estate.model.put(Enrolment { host: host.into(), key: None, since: Default::default() }).unwrap();
    }
    estate.compile();
    assert_eq!(admitted(&estate), [vec![1, 2, 3], vec![], vec![1, 2, 3], vec![1, 2, 5]]);
    // The second gateway has nobody ahead of it now.
    assert_eq!((lists(&estate), elections(&estate)), (0, 0));
}

#[test]
fn a_node_that_comes_concerns_few_others_however_many_there_are() {
    for size in [80, 400] {
        let mut estate = Estate::new(size);
        let outside = estate.network(flat(), true);
        (GATEWAYS..size - 1).for_each(|node| drop(tenant(&mut estate, outside, [node])));
        let newcomer = estate.model.remove(estate.nodes[size - 1]).unwrap();
        estate.compile();
        assert!((0..size - 1).step_by(37).all(|node| {
            let flows = br_tun(&estate, node);
            let is_for_probes = |flow: &&Flow| flow.matches.get_bits(SENDERS) == PROBES;
            flows.iter().filter(|it| it.table == TunnelTable::Admit as u8).filter(is_for_probes).count() == 5
        }));

        estate.model.put_stored(newcomer).unwrap();
        let (fragments, changed) = estate.compile();
        assert!(fragments.len() < 200 && changed.len() < 40, "{} and {}", fragments.len(), changed.len());

        tenant(&mut estate, outside, [size - 1]);
        assert_eq!(estate.cost().by_node().len(), GATEWAYS + 1);
    }
}

#[test]
fn a_port_among_the_nodes_addresses_gets_tunnel_packets_unless_it_has_a_nodes() {
    let mut estate = Estate::new(2);
    let wire = estate.network(flat(), false);
    let mut port = estate.guest(wire, 0, None);
    let mut exceptions = |address: IpAddr| {
        port.fixed_ips[0].ip_address = address;
        estate.model.put(port.clone()).unwrap();
        estate.compile();
        let program = estate.compiler.program(&(estate.nodes[0], Bridge::Integration));
        let table = deuteron_ofcontroller::pipeline::Table::Underlay as u8;
        let is_exception = |flow: Flow| flow.table == table && flow.priority == 200;
        program.items().filter(|it| matches!(it, Item::Flow(flow) if is_exception(flow.decode()))).count()
    };
    assert_eq!([[10, 0, 0, 9], [198, 18, 0, 9], [198, 18, 0, 2]].map(|it| exceptions(it.into())), [0, 1, 0]);
}
