//! The lists inside one record, each up to its limit.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::Counts;
use super::site::{Site, address, body, prefix};

/// They must be empty, hold too little to grow tenfold, or are one thing that may be sent as a list.
const SHORT: [&str; 2] = ["availability_zone_hints", "segments"];

pub struct Case {
    collection: &'static str,
    attribute: &'static str,
    limit: usize,
    /// One whose list has this length.
    record: fn(&mut Site, usize) -> Json,
    /// The actions that change the list, and their body for given items.
    actions: (&'static [&'static str], ActionBody),
}

type ActionBody = fn(&[Json]) -> Json;

pub fn list_case(
    collection: &'static str,
    attribute: &'static str,
    limit: usize,
    record: fn(&mut Site, usize) -> Json,
) -> Case {
    Case { collection, attribute, limit, record, actions: (&[], |_| Json::Null) }
}

impl Case {
    pub fn changed_by(self, actions: &'static [&'static str], body: fn(&[Json]) -> Json) -> Self {
        Self { actions: (actions, body), ..self }
    }
}

pub fn list(count: usize, item: impl Fn(usize) -> Json) -> Json {
    (0..count).map(item).collect()
}

pub fn prefixes(count: usize) -> Json {
    list(count, |n| json!(prefix(11, n)))
}

fn routes(count: usize) -> Json {
    list(count, |n| json!({"destination": prefix(11, n), "nexthop": "198.18.9.9"}))
}

fn subnet(attribute: &str, list: Json) -> Json {
    json!({"network_id": "<network>", "ip_version": 4, "cidr": "12.0.0.0/16", attribute: list})
}

fn cases() -> Vec<Case> {
    vec![
        list_case("networks", "tags", 50, |_, n| json!({"tags": list(n, |n| json!(n.to_string()))}))
            .changed_by(&["tags"], |items| json!({"tags": items})),
        list_case("subnets", "allocation_pools", 1000, |_, n| {
            subnet("allocation_pools", list(n, |n| json!({"start": address(12, n), "end": address(12, n)})))
        }),
        list_case("subnets", "dns_nameservers", 1000, |_, n| {
            subnet("dns_nameservers", list(n, |n| json!(address(11, n))))
        }),
        list_case("subnets", "host_routes", 1000, |_, n| subnet("host_routes", routes(n))),
        list_case("subnets", "service_types", 1000, |_, n| {
            subnet("service_types", list(n, |n| json!(format!("compute:{n}"))))
        }),
        list_case("subnetpools", "prefixes", 1000, |site, n| {
            site.add("scope", "address-scopes", json!({"name": "", "ip_version": 4}));
            let others = list(n, |n| json!(prefix(12, n)));
            site.add(
                "other",
                "subnetpools",
                json!({"name": "", "address_scope_id": "<scope>", "prefixes": others}),
            );
            json!({"name": "", "address_scope_id": "<scope>", "prefixes": prefixes(n)})
        })
        .changed_by(&["remove_prefixes", "add_prefixes"], |items| json!({"prefixes": items[1..]})),
        list_case(
            "ports",
            "fixed_ips",
            128,
            |_, n| json!({"network_id": "<network>", "fixed_ips": list(n, |n| json!({"ip_address": address(10, n + 50)}))}),
        ),
        list_case(
            "ports",
            "allowed_address_pairs",
            1000,
            |_, n| json!({"network_id": "<network>", "allowed_address_pairs": list(n, |n| json!({"ip_address": address(11, n)}))}),
        ),
        list_case("ports", "extra_dhcp_opts", 80, |_, n| {
            let options = list(n, |n| json!({"opt_name": (130 + n).to_string(), "opt_value": "a"}));
            json!({"network_id": "<network>", "extra_dhcp_opts": options})
        }),
        list_case(
            "ports",
            "security_groups",
            32,
            |site, n| json!({"network_id": "<network>", "security_groups": site.many("security-groups", n, |_| json!({}))}),
        ),
        list_case(
            "routers",
            "routes",
            1000,
            |_, n| json!({"external_gateway_info": {"network_id": "<outside>"}, "routes": routes(n)}),
        )
        .changed_by(&["remove_extraroutes", "add_extraroutes"], |items| json!({"router": {"routes": items}})),
        list_case("address-groups", "addresses", 1000, |_, n| json!({"addresses": prefixes(n)}))
            .changed_by(&["remove_addresses", "add_addresses"], |items| json!({"addresses": items})),
        list_case("flavors", "service_profiles", 1000, |site, n| {
            let profiles = site.many("service_profiles", n, |_| json!({"metainfo": "gold"}));
            json!({"service_type": "L3_ROUTER_NAT", "service_profiles": profiles})
        }),
    ]
}

pub fn count() -> Counts {
    let (start, mut cases, mut counts) = (Site::new(), cases(), Counts::default());
    cases.extend(super::of_features().flat_map(|it| it.lists));
    // All collections share the code of their tags.
    let is_covered = |collection, name| {
        SHORT.contains(&name)
            || super::of_features().any(|it| it.short_lists.contains(&name))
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
    for action in case.actions.0 {
        send(action, "PUT", &format!("{path}/{action}"), case.actions.1(&reversed));
    }
    send("delete", "DELETE", &format!("{path}?cascade=true"), Json::Null);
}
