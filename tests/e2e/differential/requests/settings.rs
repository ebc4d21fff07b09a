//! Drops that the core's records and flows cause, and their mends.

use deuteron_tests::site::INTERNET;
use deuteron_tests::{Guest, Record, Value, json};
use reqwest::Method;

use super::stage::Traffic::{self, Ping, Tcp, Udp};
use super::stage::{Request, Stage};

fn in_group(group: &Record) -> Value {
    json!({"security_groups": [group.id()]})
}

fn between(from: &Guest, to: &Guest, traffic: Traffic) -> Request {
    Request::new(from, to.port.id(), traffic)
}

/// Two guests that let everything in and out.
pub fn pair(stage: &Stage, network: &Record) -> [Guest; 2] {
    ["node1", "node3"].map(|node| stage.guest(node, network, json!({})))
}

pub fn rules_in_groups_with_awkward_names(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(1));
    api.subnet(&network, "2001:db8:1::/64", json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}));
    let [a, b] = pair(stage, &network);
    let group = |name: &str| api.create("security_group", json!({"name": name}));
    let decoy = group("twin");
    let shared = stage.site.api.create("security_group", json!({"name": "lent"}));
    let grant = json!({"object_type": "security_group", "object_id": shared.id(), "action": "access_as_shared", "target_tenant": stage.project});
    stage.site.api.create("rbac_policy", grant);
    for name in ["a \"b\"; $(exit 1) `exit 1`", "it's", "--help", "?", "twin", "lent", decoy.id()] {
        let group = group(name);
        api.update(&b.port, in_group(&group));
        stage.mends(&between(&a, &b, Tcp(80)), &["no_ingress_rule"]);
        api.update(&b.port, json!({"security_groups": []}));
        api.delete(&group);
    }
    api.update(&b.port, in_group(&decoy));
    let v6 = b.addresses().find(|address| address.is_ipv6()).unwrap();
    stage.mends(&Request::new(&a, v6, Ping), &["no_ingress_rule"]);
}

/// An admin's own default group comes into being when its client looks for that name. A full quota would
/// refuse the rule.
pub fn a_default_group(stage: &Stage) {
    let network = stage.network(1);
    let default = stage.api().list("security_group").into_iter().find(|it| it["name"] == "default").unwrap();
    let (a, b) =
        (stage.guest("node1", &network, json!({})), stage.guest("node3", &network, in_group(&default)));
    let (request, quota) = (between(&a, &b, Udp(80)), format!("/v2.0/quotas/{}", stage.project));
    stage.site.api.expect(
        200,
        Method::PUT,
        &quota,
        Some(json!({"quota": {"security_group_rule": 1, "force": true}})),
    );
    let is_full = |trace: &Value| trace["drop"]["advice"].as_str().is_some_and(|it| it.contains("quota"));
    assert!(stage.observe(&request, is_full).iter().all(|trace| trace["drop"]["commands"] == json!([])));
    stage.site.api.expect(204, Method::DELETE, &quota, None);
    stage.mends(&request, &["no_ingress_rule"]);
}

pub fn a_port_with_no_group_of_its_own(stage: &Stage) {
    let (api, network) = (stage.api(), stage.network(1));
    let [a, b] = ["node1", "node3"].map(|node| stage.guest(node, &network, json!({"security_groups": []})));
    // The name that the advice would give to the new group.
    api.create("security_group", json!({"name": format!("port-{:.8}", a.port.id())}));
    stage.mends(&between(&a, &b, Tcp(80)), &["no_egress_rule", "no_ingress_rule"]);
    api.update(&a.port, in_group(&api.create("security_group", json!({"name": "bare", "stateful": false}))));
    stage.mends(&between(&a, &b, Tcp(80)), &["no_ingress_rule"]);
}

fn from_address(stage: &Stage, from: &Guest, to: &Guest, source: &str) -> Request {
    stage.site.exec(&from.name, &format!("ip address add {source}/24 dev eth0"));
    Request { source: source.parse().ok(), ..between(from, to, Udp(80)) }
}

pub fn forged_packets(stage: &Stage) {
    let [a, b] = pair(stage, &stage.network(1));
    stage.mends(&from_address(stage, &a, &b, "10.1.0.200"), &["forged_source"]);
    let _client = b.respond(68);
    stage.mends(&between(&a, &b, Udp(68)), &["forged_service"]);
}

pub fn a_forged_source_on_another_projects_network(stage: &Stage) {
    let network = stage.site.api.network("vxlan", "10.1.0.0/24");
    let grant = json!({"object_type": "network", "object_id": network.id(), "action": "access_as_shared", "target_tenant": stage.project});
    stage.site.api.create("rbac_policy", grant);
    let [a, b] = pair(stage, &network);
    stage.needs_an_admin(&from_address(stage, &a, &b, "10.1.0.200"), "forged_source");
    stage.site.api.update(&network, json!({"admin_state_up": false}));
    stage.needs_an_admin(&between(&a, &b, Tcp(80)), "network_disabled");
}

pub fn disabled_records(stage: &Stage) {
    let [near, far] = [1, 2].map(|block| stage.network(block));
    let router = stage.router(&[&near, &far]);
    let (a, b) = (stage.guest("node1", &near, json!({})), stage.guest("node3", &far, json!({})));
    let is_interface = |port: &Record| port["device_id"] == router.id() && port["network_id"] == far.id();
    let interface = stage.api().list("port").into_iter().find(is_interface).unwrap();
    let causes = [
        (&b.port, "port_disabled"),
        (&interface, "port_disabled"),
        (&near, "network_disabled"),
        (&router, "router_disabled"),
    ];
    for (record, cause) in causes {
        stage.api().update(record, json!({"admin_state_up": false}));
        stage.mends(&between(&a, &b, Tcp(80)), &[cause]);
    }
}

/// It takes the router's default route with it.
pub fn a_disabled_gateway_port(stage: &Stage) {
    let network = stage.network(1);
    let (router, a) = (stage.router(&[&network]), stage.guest("node3", &network, json!({})));
    let is_gateway =
        |port: &Record| port["device_id"] == router.id() && port["device_owner"] == "network:router_gateway";
    let gateway = stage.site.api.list("port").into_iter().find(is_gateway).unwrap();
    stage.site.api.update(&gateway, json!({"admin_state_up": false}));
    let request = Request::new(&a, INTERNET, Ping);
    for trace in stage.drops(&request, "port_disabled") {
        assert_eq!(trace["summary"], "Dropped: the gateway port of router edge is disabled.");
    }
    stage.needs_an_admin(&request, "port_disabled");
}

pub fn no_router_at_all(stage: &Stage) {
    // An admin who types an address must not find it in another case.
    let network = stage.network(77);
    let subnet = &network["subnets"][0];
    let a =
        stage.guest("node3", &network, json!({"fixed_ips": [{"subnet_id": subnet}, {"subnet_id": subnet}]}));
    // This router has the name that the advice would give, and cannot take the subnet.
    let twin = stage.api().create("network", json!({}));
    stage.api().subnet(&twin, "10.77.0.0/16", json!({"gateway_ip": "10.77.9.1", "enable_dhcp": false}));
    let decoy = stage.router(&[&stage.api().show(&twin)]);
    stage.api().update(&decoy, json!({"name": format!("router-{:.8}", subnet.as_str().unwrap())}));
    stage.mends(&stage.inbound(a.port.id(), Tcp(80)), &["no_router", "behind_snat"]);

    // The floating IP of the first address is of no use for the second.
    let second = a.addresses().nth(1).unwrap();
    let fixed = stage.inbound(second, Tcp(80));
    stage.follow(&fixed, "behind_snat");
    let floating =
        stage.api().list("floatingip").into_iter().find(|it| it["fixed_ip_address"] == second.to_string());
    stage.passes(&stage.inbound(floating.unwrap().text("floating_ip_address"), Tcp(80)));
}

pub fn subnets_off_their_router(stage: &Stage) {
    let [near, far] = [1, 2].map(|block| stage.network(block));
    let (a, b) = (stage.guest("node1", &near, json!({})), stage.guest("node3", &far, json!({})));
    stage.mends(&between(&a, &b, Tcp(80)), &["no_router", "no_route"]);
    stage.mends(&Request::new(&a, INTERNET, Ping), &["no_route"]);
    let c = stage.guest("node2", &stage.network(3), json!({}));
    stage.mends(&between(&c, &a, Udp(80)), &["no_router"]);
}

pub fn a_subnet_behind_another_router(stage: &Stage) {
    let [near, far] = [1, 2].map(|block| stage.network(block));
    let (a, b) = (stage.guest("node1", &near, json!({})), stage.guest("node3", &far, json!({})));
    stage.router(&[&far]);
    stage.api().update(&stage.router(&[&near]), json!({"external_gateway_info": null}));
    stage.follow(&between(&a, &b, Tcp(80)), "no_route");
    stage.passes(&Request::new(&a, stage.api().list("floatingip")[0].text("floating_ip_address"), Tcp(80)));
}

pub fn flows_changed_by_hand(stage: &Stage) {
    let [a, b] = pair(stage, &stage.network(1));
    let request = between(&a, &b, Tcp(80));
    stage.passes(&request);
    for (change, cause) in [
        ("add-flow br-int table=70,priority=999,tcp,actions=drop", "foreign_flow"),
        ("del-flows br-tun table=1", "missing_flow"),
    ] {
        stage.site.ovs_ofctl("node3", change);
        stage.needs_an_admin(&request, cause);
    }
    for (change, cause) in [
        ("add-flow node3 br-int table=70,priority=999,tcp,actions=drop", "foreign_flow"),
        ("del-flows node3 br-tun table=1", "missing_flow"),
    ] {
        stage.site.deuteron(&format!("ofctl {change}")).succeeds();
        stage.needs_an_admin(&request, cause);
    }
}
