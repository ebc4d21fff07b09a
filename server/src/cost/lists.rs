//! The lists inside one record, each up to its limit.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::Counts;
use super::collections::connection;
use super::site::{Site, address, body, prefix};

/// They must be empty, hold too little to grow tenfold, or are one thing that may be sent as a list.
const SHORT: [&str; 9] = [
    "availability_zone_hints",
    "segments",
    "default_pool",
    "redirect_pool",
    "healthmonitor",
    "session_persistence",
    "sni_container_refs",
    "additional_vips",
    "vip_sg_ids",
];

struct Case {
    collection: &'static str,
    attribute: &'static str,
    limit: usize,
    /// One whose list has this length.
    record: fn(&mut Site, usize) -> Json,
}

fn list(count: usize, item: impl Fn(usize) -> Json) -> Json {
    (0..count).map(item).collect()
}

fn prefixes(count: usize) -> Json {
    list(count, |n| json!(prefix(11, n)))
}

fn routes(count: usize) -> Json {
    list(count, |n| json!({"destination": prefix(11, n), "nexthop": "198.18.9.9"}))
}

fn subnet(attribute: &str, list: Json) -> Json {
    json!({"network_id": "<network>", "ip_version": 4, "cidr": "12.0.0.0/16", attribute: list})
}

fn cases() -> Vec<Case> {
    let case = |collection, attribute, limit, record: fn(&mut Site, usize) -> Json| Case {
        collection,
        attribute,
        limit,
        record,
    };
    vec![
        case("networks", "tags", 50, |_, n| json!({"tags": list(n, |n| json!(n.to_string()))})),
        case("subnets", "allocation_pools", 1000, |_, n| {
            subnet("allocation_pools", list(n, |n| json!({"start": address(12, n), "end": address(12, n)})))
        }),
        case("subnets", "dns_nameservers", 1000, |_, n| {
            subnet("dns_nameservers", list(n, |n| json!(address(11, n))))
        }),
        case("subnets", "host_routes", 1000, |_, n| subnet("host_routes", routes(n))),
        case("subnets", "service_types", 1000, |_, n| {
            subnet("service_types", list(n, |n| json!(format!("compute:{n}"))))
        }),
        case("subnetpools", "prefixes", 1000, |site, n| {
            site.add("scope", "address-scopes", json!({"name": "", "ip_version": 4}));
            let others = list(n, |n| json!(prefix(12, n)));
            site.add(
                "other",
                "subnetpools",
                json!({"name": "", "address_scope_id": "<scope>", "prefixes": others}),
            );
            json!({"name": "", "address_scope_id": "<scope>", "prefixes": prefixes(n)})
        }),
        case(
            "ports",
            "fixed_ips",
            128,
            |_, n| json!({"network_id": "<network>", "fixed_ips": list(n, |n| json!({"ip_address": address(10, n + 50)}))}),
        ),
        case(
            "ports",
            "allowed_address_pairs",
            1000,
            |_, n| json!({"network_id": "<network>", "allowed_address_pairs": list(n, |n| json!({"ip_address": address(11, n)}))}),
        ),
        case("ports", "extra_dhcp_opts", 80, |_, n| {
            let options = list(n, |n| json!({"opt_name": (130 + n).to_string(), "opt_value": "a"}));
            json!({"network_id": "<network>", "extra_dhcp_opts": options})
        }),
        case(
            "ports",
            "security_groups",
            32,
            |site, n| json!({"network_id": "<network>", "security_groups": site.many("security-groups", n, |_| json!({}))}),
        ),
        case(
            "routers",
            "routes",
            1000,
            |_, n| json!({"external_gateway_info": {"network_id": "<outside>"}, "routes": routes(n)}),
        ),
        case("address-groups", "addresses", 1000, |_, n| json!({"addresses": prefixes(n)})),
        case("flavors", "service_profiles", 1000, |site, n| {
            let profiles = site.many("service_profiles", n, |_| json!({"metainfo": "gold"}));
            json!({"service_type": "L3_ROUTER_NAT", "service_profiles": profiles})
        }),
        case("trunks", "sub_ports", 1000, |site, n| {
            let ports = site.ports(n);
            let subport = |n: usize| json!({"port_id": ports[n], "segmentation_type": "vlan", "segmentation_id": n + 1});
            json!({"port_id": "<port>", "sub_ports": list(n, subport)})
        }),
        case(
            "fwaas/firewall_policies",
            "firewall_rules",
            1000,
            |site, n| json!({"firewall_rules": site.many("fwaas/firewall_rules", n, |_| json!({}))}),
        ),
        case(
            "fwaas/firewall_groups",
            "ports",
            1000,
            |site, n| json!({"admin_state_up": false, "ports": site.ports(n)}),
        ),
        case(
            "lbaas/loadbalancers",
            "listeners",
            1000,
            |_, n| json!({"vip_subnet_id": "<subnet>", "listeners": list(n, |n| json!({"protocol": "TCP", "protocol_port": n + 1}))}),
        ),
        case(
            "lbaas/loadbalancers",
            "pools",
            1000,
            |_, n| json!({"vip_subnet_id": "<subnet>", "pools": list(n, |_| json!({"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}))}),
        ),
        case(
            "lbaas/listeners",
            "allowed_cidrs",
            100,
            |_, n| json!({"loadbalancer_id": "<balancer>", "protocol": "TCP", "protocol_port": 1, "allowed_cidrs": prefixes(n)}),
        ),
        case("lbaas/listeners", "l7policies", 1000, |_, n| {
            let policies = list(n, |_| json!({"action": "REJECT"}));
            json!({"loadbalancer_id": "<balancer>", "protocol": "HTTP", "protocol_port": 1, "l7policies": policies})
        }),
        case("lbaas/pools", "members", 1000, |_, n| {
            let members = list(n, |n| json!({"address": address(11, n), "protocol_port": 80}));
            json!({"listener_id": "<listener>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": members})
        }),
        case("lbaas/l7policies", "rules", 40, |_, n| {
            let rules = list(n, |_| json!({"type": "PATH", "compare_type": "EQUAL_TO", "value": "/"}));
            json!({"listener_id": "<listener>", "action": "REJECT", "rules": rules})
        }),
        case(
            "vpn/endpoint-groups",
            "endpoints",
            32,
            |_, n| json!({"type": "cidr", "endpoints": prefixes(n)}),
        ),
        case("vpn/ipsec-site-connections", "peer_cidrs", 32, |_, n| connection(0, prefixes(n))),
    ]
}

/// What changes the list, besides an update.
fn actions(attribute: &str, items: &[Json]) -> Vec<(&'static str, Json)> {
    let pair = |remove, add, body: Json| vec![(remove, body.clone()), (add, body)];
    match attribute {
        "prefixes" => pair("remove_prefixes", "add_prefixes", json!({attribute: items[1..]})),
        "addresses" => pair("remove_addresses", "add_addresses", json!({attribute: items})),
        "routes" => pair("remove_extraroutes", "add_extraroutes", json!({"router": {attribute: items}})),
        "sub_ports" => pair("remove_subports", "add_subports", json!({attribute: items})),
        "firewall_rules" => pair("remove_rule", "insert_rule", json!({"firewall_rule_id": items[0]})),
        "members" | "tags" => {
            vec![(if attribute == "tags" { "tags" } else { "members" }, json!({attribute: items}))]
        }
        _ => Vec::new(),
    }
}

pub fn count() -> Counts {
    let (start, cases, mut counts) = (Site::new(), cases(), Counts::default());
    // All collections share the code of their tags.
    let is_covered = |collection, name| {
        SHORT.contains(&name)
            || name == "tags"
            || cases.iter().any(|it| (it.collection, it.attribute) == (collection, name))
    };
    let lists = start.endpoints().flat_map(|endpoint| {
        let attributes = endpoint.describe().attributes.into_iter();
        attributes.filter(|it| it.is_list).map(move |it| (endpoint.names().path, it.name))
    });
    let (covered, missing): (BTreeSet<_>, BTreeSet<_>) =
        lists.partition(|&(collection, name)| is_covered(collection, name));
    counts.case("coverage", |_| {
        assert!(covered.len() >= cases.len() && missing.is_empty(), "each list needs a case: {missing:?}");
    });
    for case in &cases {
        for factor in [1, 10] {
            counts.case(case.attribute, |counts| {
                count_case(counts, start.clone(), case, case.limit / 10 * factor)
            });
        }
    }
    counts
}

fn count_case(counts: &mut Counts, mut site: Site, case: &Case, size: usize) {
    let &Case { collection, attribute, .. } = case;
    let (record, (singular, _)) = ((case.record)(&mut site, size), site.names(collection));
    let endpoint = site.endpoints().find(|it| it.names().path == collection).unwrap();
    let attributes = endpoint.describe().attributes;
    let can_change =
        attribute != "tags" && attributes.iter().any(|it| it.name == attribute && !it.is_create_only);
    // The worst order for a search from the front.
    let reversed: Vec<_> = record[attribute].as_array().unwrap().iter().rev().cloned().collect();
    assert_eq!(reversed.len(), size);
    let mut send = |verb: &str, method, path: &str, sent: Json| {
        body(&counts.count(format!("{collection} {attribute}: {verb}"), site.prepare(method, path, &sent)))
    };
    let made = send("create", "POST", collection, json!({singular: record}));
    let path = format!("{collection}/{}", made[singular]["id"].as_str().unwrap());
    send("show", "GET", &path, Json::Null);
    send("rename", "PUT", &path, json!({singular: {"name": "new"}}));
    if can_change {
        send("update", "PUT", &path, json!({singular: {attribute: reversed}}));
    }
    for (action, sent) in actions(attribute, &reversed) {
        send(action, "PUT", &format!("{path}/{action}"), sent);
    }
    send("delete", "DELETE", &format!("{path}?cascade=true"), Json::Null);
}
