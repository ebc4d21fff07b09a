//! Uses that weigh on the writer, the compiler and the switches' tables.

use deuteron_tests::{Value, json, merged};
use reqwest::Method;

use crate::heavy::{Heavy, Load, Statuses, repeat, repeat_by};

/// Deletes the records in the answer to a bulk request.
fn delete_all(heavy: &Heavy, collection: &str, answer: Option<Value>, statuses: &mut Statuses) {
    for record in answer.iter().flat_map(|answer| answer[collection].as_array().unwrap()) {
        let path = format!("/v2.0/{collection}/{}", record["id"].as_str().unwrap());
        heavy.attempt(Method::DELETE, &path, None, statuses);
    }
}

/// 100 pools of 1,000 prefixes in one address scope, in one request.
pub fn subnet_pools<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let scope = heavy.api.create("address_scope", json!({"name": "scope", "ip_version": 4}));
    let pool = |pool: usize| {
        let prefixes: Vec<_> =
            (0..1000).map(|n| format!("10.{pool}.{}.{}/32", n / 128, n % 128 * 2)).collect();
        json!({"name": "pool", "address_scope_id": scope.id(), "prefixes": prefixes, "min_prefixlen": 32})
    };
    let body = json!({"subnetpools": Vec::from_iter((0..100).map(pool))});
    let round = move |statuses: &mut Statuses| {
        let made = heavy.attempt(Method::POST, "/v2.0/subnetpools", Some(body.clone()), statuses);
        delete_all(heavy, "subnetpools", made, statuses);
    };
    Box::new(|| repeat(round).to_string())
}

/// 64 clients make and delete ports as fast as they are answered.
pub fn many_writers<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let round = |statuses: &mut Statuses| {
        let body = json!({"ports": vec![json!({"network_id": heavy.network.id()}); 7]});
        delete_all(
            heavy,
            "ports",
            heavy.attempt(Method::POST, "/v2.0/ports", Some(body), statuses),
            statuses,
        );
    };
    Box::new(move || repeat_by(64, round).to_string())
}

/// 50 listeners share 500 members, behind a router with 99 networks. Members come, one changes, and all go.
pub fn balancer<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let api = &heavy.api;
    for number in 1..99 {
        let network = api.create("network", json!({}));
        api.add_interface(&heavy.router, &api.subnet(&network, &format!("10.2.{number}.0/24"), json!({})));
    }
    heavy.guest("heavy", json!({}));
    let balancer = api.create("loadbalancer", json!({"vip_subnet_id": heavy.subnet.id()}));
    let base = json!({"loadbalancer_id": balancer.id(), "protocol": "TCP"});
    let pool = api.create("pool", merged(base.clone(), json!({"lb_algorithm": "ROUND_ROBIN"})));
    for port in 1000..1050 {
        api.create(
            "listener",
            merged(base.clone(), json!({"protocol_port": port, "default_pool_id": pool.id()})),
        );
    }
    let path = format!("{}/members", pool.path());
    let member =
        |n: usize| json!({"address": format!("10.0.{}.{}", 1 + n / 250, 1 + n % 250), "protocol_port": 80});
    let round = move |statuses: &mut Statuses| {
        let mut members: Vec<_> = (0..500).map(member).collect();
        let all = json!(members);
        members[0]["weight"] = 2.into();
        for members in [all, json!(members), json!([])] {
            heavy.attempt(Method::PUT, &path, Some(json!({"members": members})), statuses);
            heavy.site.api.synchronise();
        }
    };
    Box::new(|| repeat(round).to_string())
}

/// 490 unbound ports of 128 addresses, in ten groups that each admit their own members.
pub fn fixed_ips<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let mut groups = heavy.api.list("security_group");
    while groups.len() < 10 {
        let group = heavy.api.create("security_group", json!({"name": "group"}));
        heavy.api.rule(&group, json!({"remote_group_id": group.id()}));
        groups.push(group);
    }
    let groups = json!({"security_groups": Vec::from_iter(groups.iter().map(|group| group.id()))});
    heavy.guest("heavy", groups.clone());
    let body = json!({"ports": vec![merged(heavy.large_port(), groups); 49]});
    let round = move |statuses: &mut Statuses| {
        let create = |_| heavy.attempt(Method::POST, "/v2.0/ports", Some(body.clone()), statuses);
        let made: Vec<_> = (0..10).map(create).collect();
        heavy.site.api.synchronise();
        made.into_iter().for_each(|answer| delete_all(heavy, "ports", answer, statuses));
    };
    Box::new(|| repeat(round).to_string())
}

/// Ten address groups of 10,000 scattered addresses come into a guest's rules, and go.
pub fn address_groups<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let (guest, mut filling) = (heavy.guest("heavy", json!({})), Statuses::default());
    let rule = |first: usize| {
        let group = heavy.api.create("address_group", json!({"name": "addresses"}));
        for second in 0..10 {
            let address = |n| format!("{first}.{second}.{}.{}/32", n / 100, n % 100 * 2);
            let body = json!({"addresses": Vec::from_iter((0..1000).map(address))});
            heavy.attempt(Method::PUT, &format!("{}/add_addresses", group.path()), Some(body), &mut filling);
        }
        json!({"security_group_id": guest.port["security_groups"][0], "direction": "ingress", "remote_address_group_id": group.id()})
    };
    let rules: Vec<_> = (11..21).map(rule).collect();
    let round = move |statuses: &mut Statuses| {
        let body = |rule| Some(json!({"security_group_rules": [rule]}));
        let create = |rule| heavy.attempt(Method::POST, "/v2.0/security_group_rules", body(rule), statuses);
        let made: Vec<_> = rules.iter().map(create).collect();
        heavy.site.api.synchronise();
        made.into_iter().for_each(|answer| delete_all(heavy, "security_group_rules", answer, statuses));
        heavy.site.api.synchronise();
    };
    Box::new(|| repeat(round).and(filling).to_string())
}

/// 100 forwardings that each shift 256 ports.
pub fn forwardings<'a>(heavy: &'a Heavy<'a>) -> Load<'a> {
    let guest = heavy.guest("heavy", json!({}));
    let address = heavy.api.create("floatingip", json!({"floating_network_id": heavy.site.external.id()}));
    let path = format!("{}/port_forwardings", address.path());
    let round = move |statuses: &mut Statuses| {
        let create = |number: usize| {
            let [external, internal] = [1000, 30_001]
                .map(|base| base + number * 256)
                .map(|first| format!("{first}:{}", first + 255));
            let fields = json!({
                "protocol": "tcp", "internal_port_id": guest.port.id(), "internal_ip_address": guest.ip(),
                "external_port_range": external, "internal_port_range": internal,
            });
            heavy.attempt(Method::POST, &path, Some(json!({"port_forwarding": fields})), statuses)
        };
        let made: Vec<_> = (0..100).filter_map(create).collect();
        heavy.site.api.synchronise();
        for answer in made {
            let id = answer["port_forwarding"]["id"].as_str().unwrap();
            heavy.attempt(Method::DELETE, &format!("{path}/{id}"), None, statuses);
        }
    };
    Box::new(|| repeat(round).to_string())
}
