//! A balancer in the graph: its listeners lead to pools, and their members to guests.

use std::net::SocketAddr;

use deuteron_topology::features::load_balancer::{L7Policy, Listener, LoadBalancer, Member, Pool};
use deuteron_topology::{Appliance, Record};

use super::members::port_of;
use crate::export::{GraphBuilder, Relation, Status};

pub fn draw(builder: &mut GraphBuilder) {
    let model = builder.model;
    for it in builder.records::<LoadBalancer>() {
        builder.draw(it, builder.disabled(it, it.admin_state_up), &["vip_address"], it.summary());
        builder.link(it, "vip_network_id", Relation::On, it.network.uuid(), "");
        let proxies = model.get(Appliance::id_of(it.id.uuid())).into_iter().flat_map(Appliance::ports);
        for port in proxies.chain(builder.shows(it, "vip_port_id").then_some(it.port)) {
            builder.join(port.uuid(), Relation::Serves, it.id.uuid(), String::new());
        }
    }
    for it in builder.records::<Listener>() {
        builder.draw(
            it,
            builder.disabled(it, it.admin_state_up),
            &["protocol", "protocol_port"],
            it.summary(),
        );
        builder.link(it, "loadbalancers", Relation::Part, it.balancer.uuid(), "");
        if let Some(pool) = it.default_pool {
            builder.link(it, "default_pool_id", Relation::Forwards, pool.uuid(), "");
        }
    }
    for it in builder.records::<L7Policy>() {
        if let Some(pool) = it.redirect_pool.filter(|_| builder.shows(it, "redirect_pool_id")) {
            builder.join(it.listener.uuid(), Relation::Forwards, pool.uuid(), "by L7 policy".into());
        }
    }
    for it in builder.records::<Pool>() {
        builder.draw(it, builder.disabled(it, it.admin_state_up), &[], String::new());
        builder.link(it, "loadbalancers", Relation::Part, it.balancer.uuid(), "");
    }
    for it in builder.records::<Member>() {
        let health = it.is_healthy.filter(|_| builder.shows(it, "operating_status")).map(Status::of);
        let address = SocketAddr::new(it.address, it.port).to_string();
        builder.draw(
            it,
            builder.disabled(it, it.admin_state_up).or(health),
            &["address", "protocol_port"],
            address,
        );
        builder.join(it.id.uuid(), Relation::Part, it.pool.uuid(), String::new());
        if let Some(port) = port_of(model, it).filter(|&port| builder.shows(port, "fixed_ips")) {
            builder.link(it, "address", Relation::Forwards, port.id.uuid(), "");
        }
    }
}
