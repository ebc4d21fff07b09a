//! Many records of each collection, all under one parent where they can be.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::Counts;
use super::site::{Site, body, prefix};

/// Each record with the path that creates it.
pub type Records = Vec<(String, Json)>;

pub struct Case {
    collection: &'static str,
    /// The most that the smaller size can be: under a tenth of the limit.
    size: usize,
    records: fn(&mut Site, usize) -> Records,
    /// What takes them all with it when it is deleted.
    parent: Option<&'static str>,
    is_for_admins: bool,
}

pub fn case(collection: &'static str, records: fn(&mut Site, usize) -> Records) -> Case {
    Case { collection, size: 1000, records, parent: None, is_for_admins: false }
}

impl Case {
    pub fn limit(self, limit: usize) -> Self {
        Self { size: (limit - 1) / 10, ..self }
    }

    pub fn gone_with(self, parent: &'static str) -> Self {
        Self { parent: Some(parent), ..self }
    }

    pub fn for_admins(self) -> Self {
        Self { is_for_admins: true, ..self }
    }
}

/// An empty path is the collection's own.
pub fn each(path: &str, count: usize, record: impl Fn(usize) -> Json) -> Records {
    (0..count).map(|n| (path.into(), record(n))).collect()
}

pub fn blank(_: &mut Site, count: usize) -> Records {
    each("", count, |_| json!({}))
}

fn cases() -> Vec<Case> {
    vec![
        case("networks", blank),
        case("subnets", |site, n| {
            site.add("parent", "networks", json!({}));
            each("", n, |n| json!({"network_id": "<parent>", "ip_version": 4, "cidr": prefix(11, n)}))
        })
        .limit(256)
        .gone_with("networks/<parent>"),
        case("subnets", |site, n| {
            let pool = json!({"name": "", "prefixes": ["11.0.0.0/8"], "min_prefixlen": 28, "default_quota": 1 << 24});
            site.add("parent", "subnetpools", pool);
            let networks = site.many("networks", n, |_| json!({}));
            each("", n, |n| json!({"network_id": networks[n], "ip_version": 4, "subnetpool_id": "<parent>"}))
        }),
        case("subnetpools", |site, n| {
            site.add("parent", "address-scopes", json!({"name": "", "ip_version": 4}));
            let prefixes = |pool| Vec::from_iter((0..30).map(|n| prefix(11, pool * 30 + n)));
            each("", n, |n| json!({"name": "", "address_scope_id": "<parent>", "prefixes": prefixes(n)}))
        })
        .limit(1000),
        case("address-scopes", |_, n| each("", n, |_| json!({"name": "", "ip_version": 4}))).limit(1000),
        case("ports", |_, n| each("", n, |_| json!({"network_id": "<network>"}))),
        case("routers", |_, n| each("", n, |_| json!({"external_gateway_info": {"network_id": "<outside>"}}))),
        case("floatingips", |site, n| {
            let ports = site.many("ports", n, |_| json!({"network_id": "<network>"}));
            each("", n, |n| json!({"floating_network_id": "<outside>", "port_id": ports[n]}))
        }),
        case("security-groups", blank),
        case("security-group-rules", |site, n| {
            site.add("parent", "security-groups", json!({}));
            each("", n, |n| json!({"security_group_id": "<parent>", "direction": "ingress", "remote_ip_prefix": prefix(11, n)}))
        })
        .limit(1000)
        .gone_with("security-groups/<parent>"),
        case("default-security-group-rules", |_, n| {
            each("", n, |n| json!({"direction": "ingress", "remote_ip_prefix": prefix(11, n)}))
        })
        .limit(100)
        .for_admins(),
        case("address-groups", |_, n| each("", n, |n| json!({"addresses": [prefix(11, n)]}))).limit(1000),
        case("rbac-policies", |site, n| {
            site.add("parent", "networks", json!({}));
            each("", n, |n| {
                json!({"object_type": "network", "object_id": "<parent>", "action": "access_as_shared", "target_tenant": format!("p{n}")})
            })
        })
        .gone_with("networks/<parent>"),
        case("flavors", |_, n| each("", n, |_| json!({"service_type": "L3_ROUTER_NAT"}))).for_admins(),
        case("service_profiles", |_, n| each("", n, |_| json!({"metainfo": "gold"}))).for_admins(),
    ]
}

/// The smaller size is `size`, where the collection's limit allows it.
pub fn count(size: usize) -> Counts {
    let (start, mut cases, mut counts) = (Site::new(), cases(), Counts::default());
    cases.extend(super::of_features().flat_map(|it| it.collections));
    let covered: BTreeSet<_> = cases.iter().map(|case| case.collection).chain(["agents"]).collect();
    counts.case("coverage", |_| {
        assert_eq!(
            covered,
            start.endpoints().map(|it| it.names().path).collect(),
            "each collection needs a case"
        );
    });
    for factor in [1, 10] {
        for (number, case) in cases.iter().enumerate() {
            let name = format!("{} ({number})", case.collection);
            counts.case(&name, |counts| {
                count_case(counts, &name, start.clone(), case, size.min(case.size) * factor)
            });
        }
        counts.case("agents", |counts| count_agents(counts, start.clone(), size.min(100) * factor));
    }
    counts
}

fn count_case(counts: &mut Counts, name: &str, mut site: Site, case: &Case, size: usize) {
    let mut records = (case.records)(&mut site, size + 1);
    records
        .iter_mut()
        .filter(|(path, _)| path.is_empty())
        .for_each(|(path, _)| *path = case.collection.into());
    let (path, last) = records.pop().unwrap();
    let (singular, plural) = site.names(&path);
    let bulk = |records: &[(String, Json)]| json!({plural: Vec::from_iter(records.iter().map(|it| &it.1))});
    let (together, apart) = records.split_at(if records[0].0 == path { size } else { 1 });
    for record in apart.chunks(1) {
        site.send("POST", &record[0].0, &bulk(record));
    }
    if !case.is_for_admins {
        site.session.act_as(&["manager", "member", "reader"]);
    }
    let mut send = |verb: &str, method, path: &str, sent: Json| {
        body(&counts.count(format!("{name}: {verb}"), site.prepare(method, path, &sent)))
    };
    send("bulk", "POST", &together[0].0, bulk(together));
    let made = send("create", "POST", &path, json!({singular: last}));
    let own = format!("{path}/{}", made[singular]["id"].as_str().unwrap());
    assert!(send("list", "GET", &path, Json::Null)[plural].as_array().unwrap().len() >= together.len());
    let is_fixed = case.collection.ends_with("security-group-rules");
    let text = ["name", "description"].into_iter().find(|&it| !is_fixed && made[singular].get(it).is_some());
    send("update", "PUT", &own, json!({singular: text.map_or(json!({}), |it| json!({it: "new"}))}));
    send("delete", "DELETE", &own, Json::Null);
    if let Some(parent) = case.parent {
        send("delete all", "DELETE", parent, Json::Null);
    }
}

/// Nodes make them, one at a time.
fn count_agents(counts: &mut Counts, mut site: Site, size: usize) {
    (1..size).for_each(|_| site.add_node());
    counts.count("agents: create".into(), || site.add_node());
    let all = body(&counts.count("agents: list".into(), site.prepare("GET", "agents", &Json::Null)));
    let is_chosen = |it: &&Json| it["host"] == "node2" && it["agent_type"] == "Open vSwitch agent";
    let agent = all["agents"].as_array().unwrap().iter().find(is_chosen).unwrap();
    let path = format!("agents/{}", agent["id"].as_str().unwrap());
    counts.count(
        "agents: update".into(),
        site.prepare("PUT", &path, &json!({"agent": {"admin_state_up": false}})),
    );
    counts.count("agents: delete".into(), site.prepare("DELETE", &path, &Json::Null));
}
