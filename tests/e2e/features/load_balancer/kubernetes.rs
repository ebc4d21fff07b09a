//! A Service of Kubernetes, by the requests that its OpenStack cloud provider makes.

use deuteron_tests::calls::CallResult;
use deuteron_tests::calls::Transport::{Tcp, Udp};
use deuteron_tests::site::{Site, UPSTREAM};
use deuteron_tests::{Api, Lab, Value, json, merged, wait_for};

use super::MEMBER_PORT;
use crate::support::{apply, floating_ip};

const NAME: &str = "kube_service_cluster_default_web";

/// The provider sends each of these only if the last version at the endpoint is new enough.
fn by_version(api: &Api, source_range: &str) -> Value {
    let versions = api.get("/load-balancer/")["versions"].take();
    let last = versions.as_array().unwrap().last().unwrap()["id"].as_str().unwrap();
    let minor: u8 = last.strip_prefix("v2.").unwrap().parse().unwrap();
    let timeouts = json!({
        "timeout_client_data": 50000, "timeout_member_connect": 5000, "timeout_member_data": 50000,
        "timeout_tcp_inspect": 0,
    });
    let features =
        [(1, timeouts), (5, json!({"tags": [NAME]})), (12, json!({"allowed_cidrs": [source_range]}))];
    features.into_iter().filter(|&(since, _)| minor >= since).map(|(_, it)| it).fold(json!({}), merged)
}

#[test]
fn only_callers_in_the_source_ranges_reach_a_service() {
    let site = Site::on(Lab::up("--nodes 1"), json!({}));
    let (api, outside, network) = (&site.api, site.outside(), site.inside("vxlan", "10.1.0.0/24"));
    let [worker, neighbour] = ["worker", "neighbour"].map(|name| site.guest(name, "node1", &network));
    let (responder, subnet) = (worker.respond(MEMBER_PORT), &network["subnets"][0]);

    // With `externalTrafficPolicy: Local`, every pool is checked by HTTP.
    let monitor = json!({
        "type": "HTTP", "url_path": "/health", "http_method": "GET", "expected_codes": "200",
        "delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 3,
    });
    let member = json!({
        "address": worker.ip(), "protocol_port": MEMBER_PORT, "monitor_port": MEMBER_PORT, "subnet_id": subnet,
    });
    let ports = [("TCP", 81), ("UDP", 81), ("HTTP", 80)];
    let listeners = ports.map(|(protocol, port)| {
        let pool = json!({
            "protocol": protocol, "lb_algorithm": "ROUND_ROBIN", "members": [member], "healthmonitor": monitor,
        });
        let listener =
            json!({"protocol": protocol, "protocol_port": port, "connection_limit": -1, "default_pool": pool});
        merged(listener, by_version(api, &format!("{UPSTREAM}/32")))
    });
    let fields =
        json!({"name": NAME, "provider": "amphora", "vip_subnet_id": subnet, "listeners": listeners});
    let balancer = api.create("loadbalancer", fields);
    let vip: std::net::IpAddr = balancer.text("vip_address").parse().unwrap();
    let public = floating_ip(&site, &balancer["vip_port_id"]).1;
    site.settle();

    let inner = (&*neighbour, vip);
    let outer = (&outside, public.into());
    for (range, (welcome, known), (stranger, tried)) in
        [(format!("{UPSTREAM}/32"), outer, inner), ("10.1.0.0/24".into(), inner, outer)]
    {
        api.list("listener").iter().for_each(|listener| drop(api.update(listener, by_version(api, &range))));
        apply(&site);
        wait_for(|| welcome.fetch((known, 80), "/", &[]).map(|page| page.status), Some(200));
        wait_for(|| stranger.fetch((tried, 80), "/", &[]).map(|page| page.status), None);
        for transport in [Tcp, Udp] {
            welcome.assert_call(transport, (known, 81), CallResult::Answered);
            stranger.assert_call(transport, (tried, 81), CallResult::Ignored);
        }
    }

    responder.set_unhealthy(true);
    let statuses = || Vec::from_iter(api.list("pool").iter().map(|pool| pool["operating_status"].clone()));
    wait_for(statuses, ["ERROR"; 3]);
}
