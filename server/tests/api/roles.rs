//! Every route, as each role and as a member of another project.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::agents::{Agent, report};
use crate::features;
use crate::harness::*;

pub const ROLES: [&str; 6] = ["admin", "manager", "member", "reader", "service", "stranger"];

/// One mark for each of [`ROLES`]: `y` is let through, `-` gets 403 and `?` gets 404.
pub type Outcomes = &'static str;

/// A collection's kind, then its marks for reading, creating, updating and deleting.
const COLLECTIONS: [(&str, [Outcomes; 4]); 15] = [
    ("network", ["yyyyy?", "yyy---", "yyy--?", "yyy--?"]),
    ("subnet", ["yyyyy?", "yyy---", "yyy--?", "yyy--?"]),
    ("port", ["yyyyy?", "yyy-y-", "yyy-y?", "yyy-y?"]),
    ("subnetpool", PRIVATE),
    ("address_scope", PRIVATE),
    ("router", PRIVATE),
    ("floatingip", PRIVATE),
    ("security_group", PRIVATE),
    ("security_group_rule", PRIVATE),
    ("default_security_group_rule", ["yyyy?y", "y-----", "y---?-", "y---?-"]),
    ("address_group", PRIVATE),
    ("rbac_policy", PRIVATE),
    ("flavor", ["yyyy?y", "y-----", "y---?-", "y---?-"]),
    ("service_profile", ["y?????", "y-----", "y?????", "y?????"]),
    ("agent", ["y?????", "yyyyyy", "y?????", "y?????"]),
];
/// The parent is in the path, so another project's member does not find it.
pub const NESTED: [Outcomes; 4] = ["yyyy??", "yyy--?", "yyy-??", "yyy-??"];
pub const PRIVATE: [Outcomes; 4] = ["yyyy??", "yyy---", "yyy-??", "yyy-??"];

/// Each `*` stands for the record of the collection before it, or else for the project.
const OTHER_ROUTES: [(&str, Outcomes); 39] = [
    ("PUT subnetpools/*/add_prefixes", "yyy-??"),
    ("PUT subnetpools/*/remove_prefixes", "yyy-??"),
    ("PUT routers/*/add_router_interface", "yyy-??"),
    ("PUT routers/*/remove_router_interface", "yyy-??"),
    ("PUT routers/*/add_extraroutes", "yyy-??"),
    ("PUT routers/*/remove_extraroutes", "yyy-??"),
    ("PUT address-groups/*/add_addresses", "yyy-??"),
    ("PUT address-groups/*/remove_addresses", "yyy-??"),
    ("GET ports/*/bindings", "y---y?"),
    ("POST ports/*/bindings", "----y?"),
    ("GET ports/*/bindings/*", "y---y?"),
    ("PUT ports/*/bindings/*", "----y?"),
    ("PUT ports/*/bindings/*/activate", "----y?"),
    // The port has no such binding, which only a service gets to hear.
    ("DELETE ports/*/bindings/*", "----??"),
    ("GET routers/*/l3-agents", "y-----"),
    ("GET agents/*/l3-routers", "y-----"),
    // The node is no gateway, which only an admin gets to hear.
    ("POST agents/*/l3-routers", "?-----"),
    ("DELETE agents/*/l3-routers/*", "?-----"),
    ("GET networks/*/dhcp-agents", "y-----"),
    ("GET agents/*/dhcp-networks", "y-----"),
    // Nor is the agent one for DHCP.
    ("POST agents/*/dhcp-networks", "?-----"),
    ("DELETE agents/*/dhcp-networks/*", "?-----"),
    ("GET availability_zones", "yyyy-y"),
    ("POST flavors/*/service_profiles", "y-----"),
    // The flavor does not have the profile.
    ("DELETE flavors/*/service_profiles/*", "?-----"),
    ("GET quotas", "y-----"),
    ("GET quotas/tenant", "yyyyyy"),
    ("GET quotas/project", "yyyyyy"),
    ("GET quotas/*", "yyyy--"),
    ("GET quotas/*/default", "yyyy--"),
    ("GET quotas/*/details", "yyyy--"),
    ("PUT quotas/*", "y-----"),
    ("DELETE quotas/*", "y-----"),
    ("GET network-ip-availabilities", "y---y-"),
    ("GET network-ip-availabilities/*", "y---y-"),
    ("GET floatingip-pools", "yyyy-y"),
    ("GET service-providers", "yyyy-y"),
    ("GET auto-allocated-topology/*", "yyy---"),
    ("DELETE auto-allocated-topology/*", "yyy---"),
];

pub struct RoleCheck {
    pub callers: [Client; 6],
    mismatches: Vec<String>,
}

impl RoleCheck {
    /// A write that the policy lets through then fails on its revision, so the records last.
    pub fn of(cloud: &Cloud, owner: &str) -> Self {
        let callers = ROLES.map(|role| {
            let project = if matches!(role, "admin" | "service" | "stranger") { role } else { owner };
            let caller = cloud.member_of(project).with_header("if-match", "revision_number=999999");
            if role == "stranger" { caller } else { caller.with_header("x-roles", role) }
        });
        Self { callers, mismatches: Vec::new() }
    }

    pub fn finish(self) {
        assert!(self.mismatches.is_empty(), "for {ROLES:?}:\n{}", self.mismatches.join("\n"));
    }

    pub async fn check(&mut self, method: &str, path: &str, body: &Value, outcomes: Outcomes) {
        let (mut found, mut statuses) = (String::new(), Vec::new());
        for caller in &self.callers {
            let Answer { status, body, .. } = caller.send(method, path, body).await;
            statuses.push(status);
            found.push(match status {
                403 => '-',
                // Neutron refuses to create for another project as if that were a slip.
                400 if body.to_string().contains("may act for another project") => '-',
                404 => '?',
                500.. => '!',
                _ => 'y',
            });
        }
        if found != outcomes {
            self.mismatches.push(format!("{method} {path}: {statuses:?}, not {outcomes}"));
        }
    }
}

#[tokio::test]
async fn every_route_as_each_role_and_as_a_stranger() {
    let mut served = BTreeSet::new();
    let note = |registry: &mut deuteron_server::resource::Registry| {
        served.extend(registry.custom_routes().into_iter().map(|(method, path)| format!("{method} {path}")));
    };
    let cloud = Cloud::start_in(TempDir::new().unwrap(), |_| {}, note).await;
    assert_eq!(
        served,
        OTHER_ROUTES
            .iter()
            .chain(features::ALL.iter().flat_map(|it| it.routes))
            .map(|(route, _)| route.to_string())
            .collect()
    );
    let collections = cloud.get("/v2.0/").await.expect(200)["resources"].take();
    let collections: BTreeSet<_> =
        collections.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    let walked = COLLECTIONS.iter().map(|&(kind, _)| kind).chain(features::kinds().map(|it| it.name));
    // The features test these themselves.
    let walked =
        walked.chain(features::ALL.iter().flat_map(|it| it.other_collections).map(|&(kind, _)| kind));
    assert_eq!(collections, walked.filter(|kind| !collection(kind).contains('<')).collect());

    let owner = cloud.member_of("p");
    let outside = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&outside, "203.0.113.0/24").await;
    let (network, group) = (owner.network().await, owner.create("security_group", json!({})).await);
    let _node = Agent::join(&cloud, &report(1)).await;
    let mut walk = RoleCheck::of(&cloud, "p");

    let mut paths = Vec::new();
    for (kind, [read, create, update, delete]) in COLLECTIONS {
        let mut new = match kind {
            "subnet" => subnet_on(&network, "10.0.0.0/24", json!({})),
            "port" => on(&network, json!({})),
            "subnetpool" => json!({"prefixes": ["10.0.0.0/8"]}),
            "address_scope" => json!({"ip_version": 4}),
            "floatingip" => json!({"floating_network_id": outside["id"]}),
            "security_group_rule" => json!({"security_group_id": group["id"], "direction": "ingress"}),
            "rbac_policy" => {
                json!({"object_type": "network", "object_id": id(&network), "action": "access_as_shared", "target_tenant": "q"})
            }
            "default_security_group_rule" => json!({"direction": "ingress"}),
            "flavor" => json!({"service_type": "L3_ROUTER_NAT"}),
            "service_profile" => json!({"metainfo": "gold"}),
            _ => json!({}),
        };
        let is_projects = create != "y-----";
        if is_projects {
            new["project_id"] = "p".into();
        }
        let record = if kind == "agent" {
            cloud.list(kind, "agent_type=Metadata agent").await.remove(0)
        } else if !is_projects {
            cloud.create(kind, new.clone()).await
        } else {
            owner.create(kind, new.clone()).await
        };
        let path = path(kind, &record);
        walk.check("POST", path.split('/').next().unwrap(), &json!({kind: new}), create).await;
        walk.check("GET", &path, &Value::Null, read).await;
        walk.check("PUT", &path, &json!({kind: {}}), update).await;
        walk.check("DELETE", &path, &Value::Null, delete).await;
        for (caller, outcome) in walk.callers.iter().zip(read.chars()) {
            for query in ["".into(), format!("id={}", id(&record))] {
                let is_listed =
                    caller.list(kind, &query).await.iter().any(|found| found["id"] == record["id"]);
                assert_eq!(is_listed, outcome == 'y', "{kind}s?{query} with {read}");
            }
        }
        if record.get("tags").is_some() {
            owner.send("PUT", &format!("{path}/tags/a"), "").await.expect(201);
            let edit = if kind == "port" { "yyy--?" } else { update };
            // A service is shown no tags.
            let read = if read == "yyyyy?" { "yyyy-?" } else { read };
            for (method, outcomes) in [("GET", read), ("PUT", edit), ("DELETE", edit)] {
                walk.check(method, &format!("{path}/tags"), &json!({"tags": []}), outcomes).await;
                walk.check(method, &format!("{path}/tags/a"), &Value::Null, outcomes).await;
            }
            walk.check("POST", &format!("{path}/tags"), &json!({"tags": []}), edit).await;
        }
        paths.push(path);
    }

    let router = paths.iter().find_map(|path| path.strip_prefix("routers/")).unwrap();
    for (route, outcomes) in OTHER_ROUTES {
        let (method, pattern) = route.split_once(' ').unwrap();
        let mut path = pattern
            .replace("l3-routers/*", &format!("l3-routers/{router}"))
            .replace("availabilities/*", &format!("availabilities/{}", id(&network)));
        for known in &paths {
            path = path.replace(&format!("{}/*", known.split('/').next().unwrap()), known);
        }
        walk.check(method, &path.replace('*', "p"), &json!({"quota": {"port": 100}}), outcomes).await;
    }
    for (path, outcomes) in [("/", "yyyyyy"), ("extensions", "yyyyyy"), ("/deuteron/v1/hello", "y-----")] {
        walk.check("GET", path, &Value::Null, outcomes).await;
    }
    walk.finish();
}
