//! Drops that a project's own settings cause.

use deuteron_tests::site::{INTERNET, Site, gateway_ip};
use deuteron_tests::{Lab, json};

use super::{delivered, dropped, fixed_by_advice, follow_advice, guest, in_group};
use crate::routing::{network_from, scoped_pool};

#[test]
fn ports_and_their_groups() {
    let lab = Lab::up("--nodes 2");
    let network = lab.api.network("vxlan", "10.1.0.0/24");
    let group = |fields| lab.api.create("security_group", fields);
    let (hostile, client) =
        (group(json!({"name": "a; $(exit 1) `exit 1`"})), group(json!({"name": "it's\n"})));
    lab.api.rule(&hostile, json!({"protocol": "tcp", "port_range_min": 80, "port_range_max": 80}));
    let a = guest(&lab, "a", "node1", &network, in_group(&client));
    let b = guest(&lab, "b", "node2", &network, in_group(&hostile));
    let c = guest(&lab, "c", "node2", &network, json!({"security_groups": []}));

    assert!(!a.reaches(b.ip()));
    fixed_by_advice(
        &lab,
        "a b",
        "no_ingress_rule",
        &["TCP port 80 from anywhere", "'a; $(exit 1) `exit 1`'"],
    );
    a.wait_to_reach(b.ip());
    fixed_by_advice(&lab, "b a --udp 53", "no_ingress_rule", &[client.id()]);
    fixed_by_advice(&lab, "c b --tcp 80", "no_egress_rule", &["port c has no security group"]);
    lab.api.update(&c.port, in_group(&group(json!({"name": "bare", "stateful": false}))));
    fixed_by_advice(&lab, "c b --tcp 80", "no_ingress_rule", &["Reply dropped", "stateless", "32768:65535"]);
    fixed_by_advice(&lab, "a b --tcp 80 --source 10.1.0.200", "forged_source", &["10.1.0.200"]);
    dropped(&lab, "a b --udp 68", "forged_service", &["--disable-port-security"]);
    dropped(&lab, "a 198.51.100.254 --tcp 22", "no_such_service", &["TCP port 80"]);
    dropped(&lab, "a 10.1.0.201", "no_such_host", &["ARP for 10.1.0.201 gets no answer"]);

    for (record, cause) in
        [(&a.port, "port_disabled"), (&b.port, "port_disabled"), (&network, "network_disabled")]
    {
        lab.api.update(record, json!({"admin_state_up": false}));
        fixed_by_advice(&lab, "a b", cause, &["is disabled"]);
    }
    let idle = lab.api.port(&network, json!({"name": "idle"}));
    for (fields, cause) in
        [(json!({}), "port_unbound"), (json!({"binding:host_id": "node2"}), "port_unplugged")]
    {
        lab.api.update(&idle, fields);
        for words in ["a idle", "idle a"] {
            dropped(&lab, words, cause, &["port idle"]);
        }
    }
}

#[test]
fn routers_and_their_gateways() {
    let site = Site::up();
    site.api.update(&site.router, json!({"name": "edge"}));
    let near = site.inside("vxlan", "10.1.0.0/24");
    let a = guest(&site, "a", "node1", &near, json!({}));
    for (name, cidr) in [("b", "10.2.0.0/24"), ("c", "10.3.0.0/24")] {
        guest(&site, name, "node3", &site.api.network("vxlan", cidr), json!({}));
    }
    site.settle();
    fixed_by_advice(&site, "b a", "no_router", &["10.2.0.1", "openstack router add subnet edge"]);
    fixed_by_advice(&site, "a c", "no_route", &["10.3.0.0/24", "out of the cloud"]);
    site.api.update(&site.router, json!({"admin_state_up": false}));
    fixed_by_advice(&site, "a b", "router_disabled", &["router edge is disabled"]);
    dropped(&site, "a 10.2.0.200", "no_such_host", &["10.2.0.200"]);
    dropped(&site, "a 10.1.0.1 --tcp 22", "no_such_service", &["router edge"]);
    dropped(&site, "a 240.0.0.1", "unroutable", &[]);

    let loss = dropped(&site, &format!("{INTERNET} a"), "behind_snat", &["floating ip create"]);
    follow_advice(&site, &loss);
    delivered(&site, &format!("{INTERNET} a"), &["floating IP"]);
    let (inward, outward) = (format!("{INTERNET} a"), format!("a {INTERNET}"));
    for (network, words) in [(&near, inward), (&site.external, outward)] {
        site.api.update(network, json!({"admin_state_up": false}));
        fixed_by_advice(&site, &words, "network_disabled", &[&network.id()[..8]]);
    }
    dropped(&site, "10.2.0.200 a", "forged_source", &["inside address 10.2.0.200"]);
    let floating = site.api.update(&site.api.list("floatingip")[0], json!({"port_id": null}));
    dropped(&site, &format!("b {}", floating.text("floating_ip_address")), "floating_ip_unassociated", &[]);

    let other = site.api.create("router", json!({"name": "other"}));
    let twin = site.behind(&other, "vxlan", "10.1.0.0/24");
    guest(&site, "twin", "node3", &twin, json!({"fixed_ips": [{"ip_address": a.ip()}]}));
    dropped(&site, "b twin", "misdelivered", &["port a receives", "it reaches port a"]);
    site.api.update(&a.port, json!({"security_groups": []}));
    dropped(&site, "b twin", "misdelivered", &["it reaches port a"]);
    site.api.update(&a.port, in_group(site.api.open_group()));
    follow_advice(&site, &dropped(&site, &format!("twin {INTERNET}"), "no_route", &["--external-gateway"]));
    site.settle();
    delivered(&site, &format!("twin {INTERNET}"), &["SNAT on router other"]);
    dropped(
        &site,
        &format!("twin {} --tcp 22", gateway_ip(&site.router)),
        "no_such_service",
        &["router edge"],
    );

    let back = site.api.port(&near, json!({"fixed_ips": [{"ip_address": "10.1.0.250"}]}));
    let third = site.api.create("router", json!({}));
    site.interface(&third, "add", json!({"port_id": back.id()}));
    for (router, hop) in [(&site.router, "10.1.0.250"), (&third, "10.1.0.1")] {
        site.api.update(router, json!({"routes": [{"destination": "172.16.0.0/16", "nexthop": hop}]}));
    }
    dropped(&site, "a 172.16.0.1", "routing_loop", &["by its route for 172.16.0.0/16 via 10.1.0.250"]);

    guest(&site, "scoped", "node1", &network_from(&site, &scoped_pool(&site), "10.9.0.0/24"), json!({}));
    dropped(&site, "a scoped", "other_scope", &["address scope"]);
}
