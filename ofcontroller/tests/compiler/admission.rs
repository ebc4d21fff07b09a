//! Whose tunnel packets a node takes, and what that costs.

use std::collections::BTreeSet;
use std::net::IpAddr;

use deuteron_ofcontroller::compiler::Item;
use deuteron_ofcontroller::pipeline::TunnelTable;
use deuteron_ofcontroller::pipeline::register::{MARKED_ROUTER, SENDERS};
use deuteron_openflow::{Action, Field, Flow};
use deuteron_protocol::Bridge;
use deuteron_topology::{Enrolment, Meta, Node, Segment, address_number};

use crate::deployment::{Deployment, GATEWAYS, flat};
use crate::growth::tenant;

const PROBES: u128 = 0;

fn br_tun(deployment: &Deployment, node: usize) -> Vec<Flow> {
    let program = deployment.compiler.program(&(deployment.nodes[node], Bridge::Tunnel));
    program
        .items()
        .filter_map(|it| if let Item::Flow(flow) = it { Some(flow.decode()) } else { None })
        .collect()
}

/// The numbers of the nodes from which `receiver` takes the packets of one network or router.
fn senders(deployment: &Deployment, receiver: usize, mark: impl Into<u128>) -> Vec<usize> {
    let (mut mark, flows) = (mark.into(), br_tun(deployment, receiver));
    let admitting = flows.iter().filter(|it| it.table == TunnelTable::Admit as u8 && !it.actions.is_empty());
    let mut for_mark = admitting.clone().filter(|flow| flow.matches.get_bits(SENDERS) == mark);
    if let Some(Action::SetField { value, .. }) = for_mark.next().map(|flow| &flow.actions[0]) {
        mark = *value;
    }
    let sources = admitting.filter(|flow| flow.matches.get_bits(SENDERS) == mark);
    let sources: BTreeSet<_> = sources.map(|flow| flow.matches.entry(Field::TunSrc).unwrap().value).collect();
    let address = |&node: &usize| address_number(deployment.tunnel_address(deployment.nodes[node]));
    (0..deployment.nodes.len()).filter(|node| sources.contains(&address(node))).collect()
}

fn edit(deployment: &mut Deployment, node: usize, edit: impl FnOnce(&mut Node)) {
    let mut node = deployment.model.get(deployment.nodes[node]).unwrap().clone();
    edit(&mut node);
    deployment.model.put(node).unwrap();
}

#[test]
fn only_holders_are_admitted_and_a_revoked_one_is_neither_admitted_nor_sent_to() {
    let mut deployment = Deployment::new(GATEWAYS + 3);
    for node in [0, 4] {
        edit(&mut deployment, node, |it| it.meta = Meta { name: format!("node{node}"), ..Meta::default() });
    }
    edit(&mut deployment, 4, |node| node.facts.bridge_mappings.clear());
    let outside = deployment.network(flat(), true);
    let (overlay, vlan) = (deployment.overlay(false), Segment::Vlan { physnet: "wire".into(), id: 7 });
    let (router, vlan) = (deployment.router(overlay), deployment.network(vlan, false));
    deployment.interface(router, vlan);
    deployment.gateway(router, outside);
    let unrouted = deployment.network(Segment::Vlan { physnet: "wire".into(), id: 8 }, false);
    [3, 4].into_iter().for_each(|node| drop(deployment.guest(unrouted, node, None)));
    deployment.guest(vlan, 3, None);
    deployment.guest(overlay, 4, None);
    deployment.compile();
    let to_gateway = u128::from(deployment.model.get(router).unwrap().key) | MARKED_ROUTER.mask();
    let admitted = |deployment: &Deployment| {
        [(3, overlay.key.into()), (3, unrouted.key.into()), (1, to_gateway), (3, PROBES)]
            .map(|(receiver, mark): (_, u128)| senders(deployment, receiver, mark))
    };
    assert_eq!(
        admitted(&deployment),
        [vec![0, 1, 2, 3, 4], vec![4], vec![0, 1, 2, 3, 4], vec![0, 1, 2, 4, 5]]
    );
    for (receiver, mark) in [(5, overlay.key.into()), (5, to_gateway), (1, outside.key.into())] {
        assert_eq!(senders(&deployment, receiver, mark), [0; 0]);
    }
    let lists = |deployment: &Deployment| {
        let address = format!("{}->tun_dst", deployment.tunnel_address(deployment.nodes[4]));
        br_tun(deployment, 3).iter().filter(|flow| flow.to_string().contains(&address)).count()
    };
    let elections = |deployment: &Deployment| {
        let locating =
            br_tun(deployment, 1).into_iter().filter(|flow| flow.table == TunnelTable::Locate as u8);
        locating.filter(|flow| flow.to_string().contains("bundle_load")).count()
    };
    assert_eq!((lists(&deployment), elections(&deployment)), (4, 1));

    for host in ["node0", "node4"] {
        deployment.model.put(Enrolment { host: host.into(), key: None, since: Default::default() }).unwrap();
    }
    deployment.compile();
    assert_eq!(admitted(&deployment), [vec![1, 2, 3], vec![], vec![1, 2, 3], vec![1, 2, 5]]);
    // The second gateway has nobody ahead of it now.
    assert_eq!((lists(&deployment), elections(&deployment)), (0, 0));
}

#[test]
fn a_node_that_comes_concerns_few_others_however_many_there_are() {
    for size in [80, 400] {
        let mut deployment = Deployment::new(size);
        let outside = deployment.network(flat(), true);
        (GATEWAYS..size - 1).for_each(|node| drop(tenant(&mut deployment, outside, [node])));
        let newcomer = deployment.model.remove(deployment.nodes[size - 1]).unwrap();
        deployment.compile();
        assert!((0..size - 1).step_by(37).all(|node| {
            let flows = br_tun(&deployment, node);
            let is_for_probes = |flow: &&Flow| flow.matches.get_bits(SENDERS) == PROBES;
            flows.iter().filter(|it| it.table == TunnelTable::Admit as u8).filter(is_for_probes).count() == 5
        }));

        deployment.model.put_stored(newcomer).unwrap();
        let (subjects, changed) = deployment.compile();
        assert!(subjects.len() < 200 && changed.len() < 40, "{} and {}", subjects.len(), changed.len());

        tenant(&mut deployment, outside, [size - 1]);
        assert_eq!(deployment.cost().by_node().len(), GATEWAYS + 1);
    }
}

#[test]
fn a_port_among_the_nodes_addresses_gets_tunnel_packets_unless_it_has_a_nodes() {
    let mut deployment = Deployment::new(2);
    let provider = deployment.network(flat(), false);
    let mut port = deployment.guest(provider, 0, None);
    let mut exceptions = |address: IpAddr| {
        port.fixed_ips[0].ip_address = address;
        deployment.model.put(port.clone()).unwrap();
        deployment.compile();
        let program = deployment.compiler.program(&(deployment.nodes[0], Bridge::Integration));
        let table = deuteron_ofcontroller::pipeline::Table::Underlay as u8;
        let is_exception = |flow: Flow| flow.table == table && flow.priority == 200;
        program.items().filter(|it| matches!(it, Item::Flow(flow) if is_exception(flow.decode()))).count()
    };
    assert_eq!([[10, 0, 0, 9], [198, 18, 0, 9], [198, 18, 0, 2]].map(|it| exceptions(it.into())), [0, 1, 0]);
}
