//! Cases for the [cost tests](crate::cost).

use serde_json::json;

use crate::cost::*;

const BALANCER: &str = "lbaas/loadbalancers/<balancer>?cascade=true";

pub(super) fn cases() -> Cases {
    let collections = vec![
        case("lbaas/loadbalancers", |_, n| each("", n, |_| json!({"vip_subnet_id": "<subnet>"}))),
        case("lbaas/listeners", |_, n| {
            each("", n, |n| json!({"loadbalancer_id": "<balancer>", "protocol": "TCP", "protocol_port": n + 1, "default_pool_id": "<pool>"}))
        })
        .gone_with(BALANCER),
        case("lbaas/pools", |_, n| {
            each("", n, |_| json!({"loadbalancer_id": "<balancer>", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}))
        })
        .gone_with(BALANCER),
        case("lbaas/pools/*/members", |site, n| {
            site.send("PUT", "lbaas/listeners/<listener>", &json!({"listener": {"default_pool_id": "<pool>"}}));
            each("lbaas/pools/<pool>/members", n, |n| json!({"address": address(11, n), "protocol_port": 80}))
        })
        .limit(1000)
        .gone_with(BALANCER),
        case("lbaas/healthmonitors", |site, n| {
            let pool = json!({"loadbalancer_id": "<balancer>", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
            let pools = site.many("lbaas/pools", n, |_| pool.clone());
            each("", n, |n| json!({"pool_id": pools[n], "type": "TCP", "delay": 5, "timeout": 2, "max_retries": 1}))
        })
        .gone_with(BALANCER),
        case("lbaas/l7policies", |_, n| each("", n, |_| json!({"listener_id": "<listener>", "action": "REJECT"})))
            .gone_with(BALANCER),
        case("lbaas/l7policies/*/rules", |site, n| {
            site.add("parent", "lbaas/l7policies", json!({"listener_id": "<listener>", "action": "REJECT"}));
            each("lbaas/l7policies/<parent>/rules", n, |_| json!({"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}))
        })
        .limit(40)
        .gone_with(BALANCER),
    ];
    let lists = vec![
        list_case(
            "lbaas/loadbalancers",
            "listeners",
            1000,
            |_, n| json!({"vip_subnet_id": "<subnet>", "listeners": list(n, |n| json!({"protocol": "TCP", "protocol_port": n + 1}))}),
        ),
        list_case(
            "lbaas/loadbalancers",
            "pools",
            1000,
            |_, n| json!({"vip_subnet_id": "<subnet>", "pools": list(n, |_| json!({"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}))}),
        ),
        list_case(
            "lbaas/listeners",
            "allowed_cidrs",
            100,
            |_, n| json!({"loadbalancer_id": "<balancer>", "protocol": "TCP", "protocol_port": 1, "allowed_cidrs": prefixes(n)}),
        ),
        list_case("lbaas/listeners", "l7policies", 1000, |_, n| {
            let policies = list(n, |_| json!({"action": "REJECT"}));
            json!({"loadbalancer_id": "<balancer>", "protocol": "HTTP", "protocol_port": 1, "l7policies": policies})
        }),
        list_case("lbaas/pools", "members", 1000, |_, n| {
            let members = list(n, |n| json!({"address": address(11, n), "protocol_port": 80}));
            json!({"listener_id": "<listener>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": members})
        }).changed_by(&["members"], |items| json!({"members": items})),
        list_case("lbaas/l7policies", "rules", 40, |_, n| {
            let rules = list(n, |_| json!({"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}));
            json!({"listener_id": "<listener>", "action": "REJECT", "rules": rules})
        }),
    ];
    Cases {
        collections,
        lists,
        setup: Some(setup),
        short_lists: &[
            "default_pool",
            "redirect_pool",
            "healthmonitor",
            "session_persistence",
            "sni_container_refs",
            "additional_vips",
            "vip_sg_ids",
        ],
    }
}

fn setup(site: &mut Site) {
    site.add("balancer", "lbaas/loadbalancers", json!({"vip_subnet_id": "<subnet>"}));
    let pool = json!({"loadbalancer_id": "<balancer>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"});
    site.add("pool", "lbaas/pools", pool);
    let listener = json!({"loadbalancer_id": "<balancer>", "protocol": "HTTP", "protocol_port": 65535});
    site.add("listener", "lbaas/listeners", listener);
}
