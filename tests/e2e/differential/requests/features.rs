//! Drops that features cause, and their mends.

use deuteron_tests::vpn::{self, PROTECTED, Peer};
use deuteron_tests::{Value, json};

use super::callers::Role;
use super::settings::pair;
use super::stage::Traffic::{Ping, Tcp, Udp};
use super::stage::{Request, Stage};
use crate::features::firewall::policy;

fn disabled() -> Value {
    json!({"admin_state_up": false})
}

pub fn firewalls(stage: &Stage) {
    let (api, [a, b]) = (stage.api(), pair(stage, &stage.network(1)));
    let to = |traffic| Request::new(&a, b.port.id(), traffic);
    // The name that the advice would give to the first new rule.
    api.create("firewall_rule", json!({"name": format!("allow-tcp-80-{}-to-{}", a.ip(), b.ip())}));
    let group = api.create("firewall_group", json!({"name": "the wall", "ports": [b.port.id()]}));
    stage.mends(&to(Tcp(80)), &["firewall"]);
    let (refusing, _) = policy(api, [json!({"name": "no \"udp\"", "action": "deny", "protocol": "udp"})]);
    api.update(&group, json!({"ingress_firewall_policy_id": refusing.id()}));
    stage.mends(&to(Udp(80)), &["firewall"]);
    api.update(&group, disabled());
    stage.mends(&to(Udp(80)), &["firewall"]);

    let shared =
        stage.site.api.create("firewall_policy", json!({"shared": true, "project_id": stage.project}));
    api.update(&group, json!({"ingress_firewall_policy_id": shared.id()}));
    stage.needs_an_admin(&to(Ping), "firewall");
}

/// Without Keystone, the client can make a firewall's rule only in its own project.
pub fn a_firewall_that_the_client_cannot_name(stage: &Stage) {
    let [a, b] = pair(stage, &stage.network(1));
    stage.api().create("firewall_group", json!({"ports": [b.port.id()]}));
    let traces = stage.drops(&Request::new(&a, b.port.id(), Ping), "firewall");
    let told = &traces[Role::Admin as usize]["drop"];
    assert!(
        told["commands"] == json!([]) && told["advice"].as_str().unwrap().contains(&stage.project),
        "{told}"
    );
}

pub fn load_balancers(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(1));
    let [client, server] = pair(stage, &network);
    let balancer =
        api.create("loadbalancer", json!({"name": "the lb", "vip_subnet_id": network["subnets"][0]}));
    let fields = json!({"name": "farm", "loadbalancer_id": balancer.id(), "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
    let pool = api.create("pool", fields);
    let member = api.create_in(
        &pool,
        "member",
        json!({"name": "one of", "address": server.ip(), "protocol_port": 81}),
    );
    let request = Request::new(&client, balancer.id(), Tcp(8080));
    stage.mends(&request, &["no_listener"]);
    let listener = api.list("listener").remove(0);
    for (record, change, cause) in [
        (&balancer, disabled(), "no_listener"),
        (&listener, disabled(), "no_listener"),
        (&listener, json!({"allowed_cidrs": ["192.0.2.0/24"]}), "no_listener"),
        (&listener, json!({"default_pool_id": null}), "no_member"),
        (&pool, disabled(), "no_member"),
        (&member, json!({"admin_state_up": false, "weight": 0}), "no_member"),
    ] {
        api.update(record, change);
        stage.mends(&request, &[cause]);
    }
}

pub fn port_forwardings(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(1));
    stage.router(&[&network]);
    let server = stage.guest("node3", &network, json!({}));
    let floating = api.create("floatingip", json!({"floating_network_id": stage.site.external.id()}));
    let fields = json!({
        "protocol": "tcp", "external_port": 2080,
        "internal_port_id": server.port.id(), "internal_ip_address": server.ip(), "internal_port": 80,
    });
    api.create_in(&floating, "port_forwarding", fields);
    stage.mends(&stage.inbound(floating.id(), Tcp(81)), &["no_listener"]);
    // The API would refuse a second way to port 80.
    let [trace, ..] = stage.drops(&stage.inbound(floating.id(), Tcp(80)), "no_listener");
    assert_eq!(trace["drop"]["commands"], json!([]));
}

pub fn vpns(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(1));
    let (router, guest) = (stage.router(&[&network]), stage.guest("node3", &network, json!({})));
    let site = stage.site;
    let (service, connection) = vpn::connect_router((site, api), &router, &network, 2);
    let request = Request::new(&guest, PROTECTED, Ping);
    stage.drops(&request, "vpn_down");
    let _peer = Peer::start_for(site, &router, 2);
    assert_eq!(stage.passes(&request)[0]["outcome"], "unknown");
    for record in [&connection, &service] {
        api.update(record, disabled());
        stage.mends(&request, &["vpn_down"]);
    }
}
