//! Load balancers.

pub mod octavia;
mod validation;
mod versions;

use serde_json::json;

use crate::fixture::{Fixture, Kind};
use crate::roles::{NESTED, PRIVATE};

pub fn fixture() -> Fixture {
    let member = |address: &str| json!({"address": address, "protocol_port": 8080});
    Fixture {
        kinds: vec![
            Kind::new(
                "loadbalancer",
                "lbaas/loadbalancers",
                PRIVATE,
                json!({"vip_subnet_id": "<subnet>", "vip_address": "10.20.0.100", "tags": ["a"]}),
            ),
            Kind::new(
                "listener",
                "lbaas/listeners",
                PRIVATE,
                json!({"loadbalancer_id": "<loadbalancer>", "protocol": "HTTP", "protocol_port": 80}),
            ),
            Kind::new(
                "pool",
                "lbaas/pools",
                PRIVATE,
                json!({"listener_id": "<listener>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}),
            ),
            Kind::new(
                "member",
                "lbaas/pools/<pool>/members",
                NESTED,
                json!({"address": "10.20.0.10", "protocol_port": 8080, "subnet_id": "<subnet>"}),
            ),
            Kind::new(
                "healthmonitor",
                "lbaas/healthmonitors",
                PRIVATE,
                json!({"pool_id": "<pool>", "type": "HTTP", "delay": 5, "timeout": 2, "max_retries": 1}),
            ),
            Kind::new(
                "l7policy",
                "lbaas/l7policies",
                PRIVATE,
                json!({"listener_id": "<listener>", "action": "REDIRECT_TO_POOL", "redirect_pool_id": "<pool>"}),
            ),
            Kind::new(
                "rule",
                "lbaas/l7policies/<l7policy>/rules",
                NESTED,
                json!({"type": "PATH", "compare_type": "STARTS_WITH", "value": "/api"}),
            )
            .quota(Some("l7rule")),
        ],
        routes: &[
            ("GET lbaas/providers", "yyyyyy"),
            ("GET lbaas/flavors", "yyyyyy"),
            ("GET lbaas/availabilityzones", "yyyyyy"),
            ("GET lbaas/loadbalancers/*/status", "yyyy??"),
            ("GET lbaas/loadbalancers/*/statuses", "yyyy??"),
            ("GET lbaas/loadbalancers/*/stats", "yyyy??"),
            ("GET lbaas/listeners/*/stats", "yyyy??"),
            ("PUT lbaas/loadbalancers/*/failover", "y---??"),
            ("PUT lbaas/pools/*/members", "yyy-??"),
            ("GET lbaas/quotas", "y-----"),
            ("GET lbaas/quotas/*", "yyyy--"),
            ("PUT lbaas/quotas/*", "y-----"),
            ("DELETE lbaas/quotas/*", "y-----"),
        ],
        variants: vec![
            (
                "spare_pool",
                "pool",
                json!({"loadbalancer_id": "<loadbalancer>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"}),
            ),
            ("on_shared", "loadbalancer", json!({"vip_network_id": "<shared>"})),
        ],
        service_plugin: "lbaasv2",
        probe: "lbaas/providers",
        route_body: json!({"quota": {"pool": 100}}),
        action_bodies: vec![("members", json!({"members": [member("10.20.0.11"), member("10.20.0.10")]}))],
        notified_actions: vec![(
            "pool",
            "members",
            json!({"members": [member("10.20.0.10")]}),
            202,
            "members.update.end",
        )],
        ..Fixture::default()
    }
}
