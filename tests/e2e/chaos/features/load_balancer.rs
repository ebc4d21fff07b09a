use deuteron_tests::{json, merged};

use crate::chaos::kinds::{Fixture, Kind, SWITCHED};

pub fn kinds(Fixture { api, port, subnet, .. }: &Fixture) -> Vec<Kind> {
    let on_subnet = json!({"vip_subnet_id": subnet.id()});
    let balancer = api.create("loadbalancer", on_subnet.clone());
    let pool_fields =
        json!({"loadbalancer_id": balancer.id(), "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"});
    let pool = api.create("pool", pool_fields.clone());
    let listener = json!({"loadbalancer_id": balancer.id(), "protocol": "TCP", "default_pool_id": pool.id()});
    api.create("listener", merged(listener.clone(), json!({"protocol_port": 80})));
    let (members, member) = (
        format!("lbaas/pools/{}/members", pool.id()),
        json!({"address": port["fixed_ips"][0]["ip_address"]}),
    );
    vec![
        Kind::owned("loadbalancer", "lbaas/loadbalancers", SWITCHED, on_subnet)
            .allocating("vip_address")
            .keeping(&["vip_port_id"]),
        Kind::owned("listener", "lbaas/listeners", SWITCHED, listener).numbering(&["protocol_port"]),
        Kind::owned("pool", "lbaas/pools", SWITCHED, pool_fields),
        Kind::new("member", members, &["weight", "admin_state_up"], member)
            .with_range("weight", 0..256)
            .numbering(&["protocol_port"]),
    ]
}
