//! What a change to a load balancer costs.

use deuteron_topology::features::load_balancer::*;
use deuteron_topology::*;

use crate::deployment::{Deployment, GATEWAYS, Net, flat};
use crate::feature_cost::{GUESTS, assert_cost_is_constant, attach};

/// The pool of a new balancer's one listener.
fn pool(deployment: &mut Deployment, network: Net) -> Pool {
    let (port, (balancer, key)) = (deployment.port(network, "Octavia", String::new()), deployment.name());
    let (meta, protocol) = (Meta::default, BalancedProtocol::Tcp);
    let record = LoadBalancer {
        id: balancer,
        meta: meta(),
        key,
        admin_state_up: true,
        provider: String::new(),
        network: network.id,
        subnet: network.subnet,
        address: port.fixed_ips[0].ip_address,
        port: port.id,
        owns_port: true,
    };
    attach(deployment, port.id, record);
    let (id, algorithm) = (deployment.name().0, Algorithm::SourceIpPort);
    let pool =
        Pool { id, meta: meta(), balancer, admin_state_up: true, protocol, algorithm, persistence: None };
    deployment.model.put(pool.clone()).unwrap();
    add_listener(deployment, &pool, 80);
    pool
}

fn add_listener(deployment: &mut Deployment, pool: &Pool, port: u16) {
    let (id, key) = deployment.name();
    let listener = Listener {
        id,
        meta: Meta::default(),
        key,
        balancer: pool.balancer,
        admin_state_up: true,
        protocol: pool.protocol,
        port,
        default_pool: Some(pool.id),
        allowed_cidrs: None,
        proxying: ProxyOptions::default(),
    };
    deployment.model.put(listener).unwrap();
}

fn add_member(deployment: &mut Deployment, pool: &Pool, guest: &Port) {
    let member = Member {
        id: deployment.name().0,
        meta: Meta::default(),
        balancer: pool.balancer,
        pool: pool.id,
        admin_state_up: true,
        address: guest.fixed_ips[0].ip_address,
        port: 8080,
        subnet: None,
        weight: 1,
        backup: false,
        monitor_address: None,
        monitor_port: None,
        is_healthy: None,
    };
    deployment.model.put(member).unwrap();
}

#[test]
fn a_member_costs_the_same_among_ten_times_the_ports() {
    assert_cost_is_constant(0..GATEWAYS + GUESTS, |deployment, own| {
        let (pool, guest) = (pool(deployment, own.network), own.guests[4].clone());
        add_member(deployment, &pool, &own.guests[3]);
        move |deployment: &mut Deployment| add_member(deployment, &pool, &guest)
    });
}

/// With a floating IP, and `size` listeners, networks and tens of members. Returns the flows that it adds to a gateway.
fn large_balancer(deployment: &mut Deployment, size: u16) -> (Pool, usize) {
    let (outside, front) = (deployment.network(flat(), true), deployment.overlay(false));
    let router = deployment.router(front);
    deployment.gateway(router, outside);
    for _ in 1..size {
        let network = deployment.overlay(false);
        deployment.interface(router, network);
    }
    let guests = Vec::from_iter((0..10 * size).map(|_| deployment.port(front, "", String::new())));
    deployment.compile();

    let pool = pool(deployment, front);
    let port = deployment.model.get(deployment.model.get(pool.balancer).unwrap().port).unwrap().clone();
    deployment.floating_ip(router, outside, &port);
    (1..size).for_each(|number| add_listener(deployment, &pool, 80 + number));
    guests.iter().for_each(|guest| add_member(deployment, &pool, guest));
    (pool, deployment.cost().by_node()[&deployment.nodes[0]])
}

#[test]
fn a_balancer_costs_the_sum_of_its_parts_and_a_change_what_it_changes() {
    for size in [5, 50] {
        let mut deployment = Deployment::new(GATEWAYS);
        let (pool, flows) = large_balancer(&mut deployment, size);
        let (listeners, networks, members) = (usize::from(size), usize::from(size), usize::from(10 * size));
        eprintln!("{listeners} listeners, {members} members and {networks} networks: {flows} flows");
        assert!(flows <= 50 + 6 * listeners + networks + 8 * members);

        let first = deployment.model.referrers::<Member>(pool.id).next().unwrap().clone();
        let changes = [
            Member { weight: 2, ..first.clone() },
            first.clone(),
            Member { is_healthy: Some(false), ..first.clone() },
            Member { port: 81, ..first },
        ];
        for member in changes {
            deployment.model.put(member).unwrap();
            let cost = deployment.cost();
            assert_eq!(cost.subjects.len(), 2, "only the member and its pool are compiled again");
            let flows = cost.by_node()[&deployment.nodes[0]];
            eprintln!("a member changes {flows} flows");
            assert!(flows <= 50);
        }
        add_listener(&mut deployment, &pool, 22);
        let cost = deployment.cost();
        assert_eq!((cost.subjects.len(), cost.by_node()[&deployment.nodes[0]]), (1, 6));
    }
}

#[test]
fn a_balancer_on_a_shared_network_costs_no_more_than_its_routers() {
    let cost = |routers: usize| {
        let mut deployment = Deployment::new(1);
        let shared = deployment.overlay(false);
        deployment.guest(shared, 0, None);
        (0..routers).for_each(|_| _ = deployment.router(shared));
        deployment.compile();
        pool(&mut deployment, shared);
        let cost = deployment.cost();
        assert!(deployment.compiler.faults().is_empty());
        let searches =
            cost.sent.values().flatten().map(|item| item.to_string().matches("resubmit(,128)").count());
        searches.sum::<usize>() - routers
    };
    assert_eq!([cost(20), cost(200)], [3, 3]);
}
