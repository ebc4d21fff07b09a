//! The plugins' routes, as each role and as a member of another project.

use serde_json::{Value, json};

use super::{PROJECT, Site, recipe};
use crate::harness::*;
use crate::roles::{Marks, PRIVATE, Walk};

const MANAGED: [Marks; 4] = ["yyyy??", "yy----", "yy--??", "yy--??"];
/// The parent is in the path, so a stranger does not find it.
const NESTED: [Marks; 4] = ["yyyy??", "yyy--?", "yyy-??", "yyy-??"];

pub const COLLECTIONS: [(&str, [Marks; 4]); 23] = [
    ("policy", MANAGED),
    ("bandwidth_limit_rule", MANAGED),
    ("packet_rate_limit_rule", MANAGED),
    ("dscp_marking_rule", MANAGED),
    ("minimum_bandwidth_rule", MANAGED),
    ("trunk", PRIVATE),
    ("port_forwarding", NESTED),
    ("firewall_rule", PRIVATE),
    ("firewall_policy", PRIVATE),
    ("firewall_group", PRIVATE),
    ("log", ["yy????", "yy----", "yy????", "yy????"]),
    ("loadbalancer", PRIVATE),
    ("listener", PRIVATE),
    ("pool", PRIVATE),
    ("member", NESTED),
    ("healthmonitor", PRIVATE),
    ("l7policy", PRIVATE),
    ("rule", NESTED),
    ("ikepolicy", PRIVATE),
    ("ipsecpolicy", PRIVATE),
    ("endpoint_group", PRIVATE),
    ("vpnservice", PRIVATE),
    // It shows the key, so a reader cannot read it.
    ("ipsec_site_connection", ["yyy???", "yyy---", "yyy???", "yyy???"]),
];

pub const OTHER_ROUTES: [(&str, Marks); 21] = [
    ("GET qos/rule-types", "yyyy-y"),
    ("GET qos/rule-types/*", "y-----"),
    ("GET trunks/*/get_subports", "yyyy??"),
    ("PUT trunks/*/add_subports", "yyy-??"),
    ("PUT trunks/*/remove_subports", "yyy-??"),
    ("PUT fwaas/firewall_policies/*/insert_rule", "yyy-??"),
    ("PUT fwaas/firewall_policies/*/remove_rule", "yyy-??"),
    ("GET log/loggable-resources", "yy----"),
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
];

#[tokio::test]
async fn every_route_as_each_role_and_as_a_stranger() {
    let cloud = Cloud::start().await;
    let (site, mut walk) = (Site::build(&cloud).await, Walk::of(&cloud, PROJECT));
    assert!(recipe().iter().map(|it| it.0).eq(COLLECTIONS.map(|it| it.0)));
    for (kind, [read, create, update, delete]) in COLLECTIONS {
        let (all, one, mut new) = (site.fill(collection(kind)), site.path(kind), site.sent(kind));
        new["project_id"] = PROJECT.into();
        walk.check("POST", &all, &json!({kind: new}), create).await;
        walk.check("GET", &one, &Value::Null, read).await;
        walk.check("PUT", &one, &json!({kind: {}}), update).await;
        walk.check("DELETE", &one, &Value::Null, delete).await;
        for (caller, mark) in walk.callers.iter().zip(read.chars()) {
            let is_listed = caller.get(&all).await.body.to_string().contains(id(&site.records[kind]));
            assert_eq!(is_listed, mark == 'y', "{all} with {read}");
        }
    }
    for (route, marks) in OTHER_ROUTES {
        let (method, pattern) = route.split_once(' ').unwrap();
        let known = COLLECTIONS.map(|(kind, _)| (collection(kind) + "/*", site.path(kind)));
        let path = known.iter().fold(pattern.to_owned(), |path, (any, one)| path.replace(any, one));
        let path = path.replace("rule-types/*", "rule-types/dscp_marking").replace('*', PROJECT);
        walk.check(method, &path, &json!({"quota": {"pool": 100}}), marks).await;
    }
    walk.finish();
}

#[tokio::test]
async fn a_stranger_cannot_build_on_a_projects_records() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let stranger = cloud.member_of("stranger").with_header("x-roles", "manager,member,reader");
    let attempts = async {
        for (kind, sent) in recipe() {
            if format!("{} {sent}", collection(kind)).contains('<') {
                let (all, new) = (site.fill(collection(kind)), json!({kind: site.sent(kind)}));
                let Answer { status, body, .. } = stranger.send("POST", &all, new).await;
                assert!(matches!(status, 403 | 404), "{kind}: {status} {body}");
            }
        }
    };
    cloud.unchanged_by(attempts).await;
}

#[tokio::test]
async fn a_policy_file_knows_the_plugins_rules_by_neutrons_names() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    let rules = "create_trunk: '!'\nupdate_floatingip_port_forwarding:description: '!'\n\
        update_policy_bandwidth_limit_rule: '!'";
    std::fs::write(&file, rules).unwrap();
    let cloud = Cloud::configured(|config| config.policy_file = Some(file)).await;
    let mut site = Site::bare(&cloud).await;
    for kind in ["policy", "bandwidth_limit_rule", "port_forwarding"] {
        site.add(kind).await;
    }
    site.post("trunk", json!({})).await.expect(403);
    site.put("bandwidth_limit_rule", json!({"max_kbps": 9})).await.expect(403);
    site.put("port_forwarding", json!({"description": "ssh"})).await.expect(403);
    site.put("port_forwarding", json!({"external_port": 22})).await.expect(200);
}
