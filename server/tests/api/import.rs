//! Imports, from one Deuteron to another. The end-to-end tests import from a real Neutron.

use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::{Client, Cloud, NO_SUCH_ID, assert_has, id, subnet_on};

pub const IMPORT: &str = "/deuteron/v1/import";

/// Some of every kind of record, in two projects.
pub async fn populate(cloud: &Cloud) {
    let (blue, red) = (cloud.member_of("blue"), cloud.member_of("red"));
    let flat = json!({"router:external": true, "is_default": true, "provider:network_type": "flat", "provider:physical_network": "physnet1"});
    let outside = cloud.create("network", flat).await;
    cloud.subnet(&outside, "203.0.113.0/24").await;
    let scope = cloud.create("address_scope", json!({"ip_version": 4, "shared": true})).await;
    let pool = json!({"prefixes": ["10.0.0.0/16"], "default_prefixlen": 24, "address_scope_id": scope["id"], "shared": true});
    let pool = cloud.create("subnetpool", pool).await;

    let network = blue.create("network", json!({"name": "blå", "tags": ["a", "b"], "mtu": 1400})).await;
    let subnet = json!({"network_id": network["id"], "ip_version": 4, "subnetpool_id": pool["id"], "dns_nameservers": ["10.9.9.9"]});
    let subnet = blue.create("subnet", subnet).await;
    cloud.update("subnetpool", &pool, json!({"min_prefixlen": 26, "default_prefixlen": 26})).await;
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    blue.create("subnet", subnet_on(&network, "fd00::/64", slaac)).await;
    let unpooled = blue
        .create("subnet", subnet_on(&blue.network().await, "10.7.0.0/24", json!({"enable_dhcp": false})))
        .await;
    blue.update("subnet", &unpooled, json!({"allocation_pools": []})).await;
    let grant = json!({"object_type": "network", "object_id": network["id"], "action": "access_as_shared", "target_tenant": "default"});
    blue.create("rbac_policy", grant.clone()).await;
    blue.create("rbac_policy", with(grant, "target_tenant", "red".into())).await;

    let addresses = blue.create("address_group", json!({"addresses": ["192.0.2.0/24"]})).await;
    let group = blue.create("security_group", json!({"name": "web"})).await;
    blue.delete("security_group_rule", &group["security_group_rules"][0]).await.expect(204);
    let rule = json!({"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp", "remote_address_group_id": addresses["id"]});
    blue.create("security_group_rule", rule).await;
    let port = json!({
        "security_groups": [group["id"]],
        "dns_name": "web",
        "allowed_address_pairs": [{"ip_address": "10.0.0.200"}],
        "extra_dhcp_opts": [{"opt_name": "ntp-server", "opt_value": "10.0.0.9"}],
    });
    let port = blue.port(&network, port).await;
    cloud.update("port", &port, json!({"binding:host_id": "node1", "device_owner": "compute:nova"})).await;
    red.port(&network, json!({})).await;

    let segments = json!([
        {"provider:network_type": "vlan", "provider:physical_network": "physnet1", "provider:segmentation_id": 7},
        {"provider:network_type": "vxlan", "provider:segmentation_id": 77},
    ]);
    cloud.create("network", json!({"segments": segments})).await;
    let driver = "neutron.services.l3_router.service_providers.dvrha.DvrHaDriver";
    let profile = cloud.create("service_profile", json!({"driver": driver})).await;
    let flavor = json!({"service_type": "L3_ROUTER_NAT", "service_profiles": [profile["id"]]});
    let flavor = cloud.create("flavor", flavor).await;

    let router = json!({"external_gateway_info": {"network_id": outside["id"]}, "flavor_id": flavor["id"]});
    let router = blue.create("router", router).await;
    cloud.update("flavor", &flavor, json!({"enabled": false})).await;
    let add = format!("routers/{}/add_router_interface", id(&router));
    blue.send("PUT", &add, json!({"subnet_id": subnet["id"]})).await.expect(200);
    blue.update(
        "router",
        &router,
        json!({"routes": [{"destination": "10.5.0.0/16", "nexthop": "10.0.0.77"}]}),
    )
    .await;
    blue.create("floatingip", json!({"floating_network_id": outside["id"], "port_id": port["id"]})).await;
    red.create("floatingip", json!({"floating_network_id": outside["id"]})).await;
    cloud.send("PUT", "quotas/blue", json!({"quota": {"network": 1, "force": true}})).await.expect(200);
}

fn with(mut record: Value, key: &str, value: Value) -> Value {
    record[key] = value;
    record
}

/// What `deuteron import` would post.
pub async fn lists_of(cloud: &Client) -> Value {
    let mut lists = json!({});
    for list in cloud.get(IMPORT).await.expect(200)["lists"].as_array().unwrap() {
        let path = list["path"].as_str().unwrap();
        if let Some((parents, rest)) = path.split_once("/*") {
            let mut all = Vec::new();
            for parent in lists[parents].as_array().unwrap() {
                let mut answer = cloud.get(&format!("{parents}/{}{rest}", id(parent))).await.expect(200);
                let items = answer[&rest[1..]].as_array_mut().unwrap().drain(..);
                let key = list["parent_attribute"].as_str().unwrap();
                all.extend(items.map(|item| with(item, key, parent["id"].clone())));
            }
            lists[path] = all.into();
            continue;
        }
        let answer = cloud.get(path).await;
        if answer.status != 404 {
            lists[path] = answer.expect(200).as_object().unwrap().values().next().unwrap().clone();
        }
    }
    // Each server numbers these for itself.
    for group in lists["security-groups"].as_array_mut().unwrap() {
        group["security_group_rules"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|it| it["standard_attr_id"] = Value::Null);
    }
    lists
}

async fn furnished_lists() -> Value {
    let source = Cloud::start().await;
    populate(&source).await;
    lists_of(&source).await
}

fn find<'a>(lists: &'a mut Value, path: &str, key: &str, value: &str) -> &'a mut Value {
    lists[path].as_array_mut().unwrap().iter_mut().find(|item| item[key] == value).unwrap()
}

fn push(lists: &mut Value, path: &str, item: Value) {
    lists[path].as_array_mut().unwrap().push(item);
}

#[tokio::test]
async fn a_cloud_lists_the_same_after_its_import_and_a_restart() {
    let mut lists = furnished_lists().await;
    let network = find(&mut lists, "networks", "name", "blå");
    (network["created_at"], network["updated_at"]) =
        (json!("2019-03-04T05:06:07Z"), json!("2021-01-01T00:00:00Z"));
    let network = network.clone();
    // The import is under no quota, and replaces the default group that this list makes.
    let target = Cloud::configured(|config| config.quotas.0.values_mut().for_each(|limit| *limit = 0)).await;
    assert_eq!(target.list("security_group", "").await.len(), 1);

    let report = target.send("POST", IMPORT, &lists).await.expect(200);
    assert_has(&report, json!({"is_stored": true, "losses": [], "refusals": [], "missing_extensions": []}));
    assert_eq!(report["carried"]["ports"], lists["ports"].as_array().unwrap().len());
    let target = target.restart().await;
    let copied = lists_of(&target).await;
    for (path, items) in lists.as_object().unwrap() {
        assert_eq!(&copied[path], items, "{path}");
    }

    // It showed as shared only because the admin's project is one of those that it is shared with.
    assert_eq!(network["shared"], true);
    target.member_of("red").show("network", &network).await;
    target
        .member_of("green")
        .get(&format!("networks/{}", id(&network)))
        .await
        .refused(404, "NetworkNotFound");
    target.member_of("blue").post("network", json!({})).await.refused(409, "OverQuota");
    let next = target.port(&network, json!({})).await;
    assert!(!lists["ports"].to_string().contains(&next["fixed_ips"][0]["ip_address"].to_string()));
    let router = &lists["routers"][0];
    target.update("router", router, json!({"name": "mine"})).await;
    assert_eq!(
        target.show("router", router).await["revision_number"],
        router["revision_number"].as_u64().unwrap() + 1
    );
}

#[tokio::test]
async fn dhcp_ports_are_kept_or_made_last_and_zones_may_come_later() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    let (served, unserved) = (source.network().await, source.network().await);
    source.subnet(&served, "10.1.0.0/24").await;
    source.subnet(&unserved, "10.2.0.0/24").await;
    let mut guests = Vec::new();
    for network in [&served, &unserved] {
        guests.push(source.port(network, json!({})).await);
    }
    for device in ["dhcp-one", "dhcp-two"] {
        source.port(&served, json!({"device_owner": "network:dhcp", "device_id": device})).await;
    }
    source.create("router", json!({})).await;
    let mut lists = lists_of(&source).await;
    find(&mut lists, "ports", "device_id", "dhcp-one")["binding:host_id"] = "network1".into();
    for path in ["networks", "routers"] {
        lists[path][0]["availability_zone_hints"] = json!(["east"]);
    }

    let _node = Agent::join(&target, &report(1)).await;
    assert_has(
        &target.send("POST", IMPORT, &lists).await.expect(200),
        json!({"is_stored": true, "losses": []}),
    );
    for guest in &guests {
        assert_eq!(target.show("port", guest).await["fixed_ips"], guest["fixed_ips"]);
    }
    let servers = target.list("port", "device_owner=network:dhcp").await;
    let mut addresses: Vec<_> =
        servers.iter().map(|it| it["fixed_ips"][0]["ip_address"].as_str().unwrap()).collect();
    addresses.sort_unstable();
    assert_eq!(addresses, ["10.1.0.3", "10.1.0.4", "10.2.0.3"]);
    assert_eq!(target.show("router", &lists["routers"][0]).await["availability_zone_hints"], json!(["east"]));
}

#[tokio::test]
async fn a_dry_run_or_one_refusal_stores_nothing() {
    let (mut lists, target) = (furnished_lists().await, Cloud::start().await);
    let attempts = async {
        let report = target.send("POST", &format!("{IMPORT}?dry_run=true"), &lists).await.expect(200);
        assert_has(&report, json!({"is_stored": false, "refused": 0}));
        assert_eq!(report["carried"]["floatingips"], 2);

        let twin = with(find(&mut lists, "ports", "dns_name", "web").clone(), "id", NO_SUCH_ID.into());
        push(&mut lists, "ports", twin);
        lists["routers"][0]["routes"][0]["nexthop"] = "198.51.100.1".into();
        let report = target.send("POST", IMPORT, &lists).await.expect(200);
        assert_has(&report, json!({"is_stored": false}));
        let [port, router, ..] = &report["refusals"].as_array().unwrap()[..] else { panic!("{report}") };
        assert_has(port, json!({"path": "ports", "id": NO_SUCH_ID}));
        assert!(port["reason"].as_str().unwrap().contains("is in use"), "{port}");
        assert!(router["reason"].as_str().unwrap().contains("198.51.100.1"), "{router}");

        target.member_of("blue").send("POST", IMPORT, &lists).await.refused(403, "PolicyNotAuthorized");
        let twice = json!({"networks": [{"id": NO_SUCH_ID}], "ports": [{"id": NO_SUCH_ID}]});
        for body in [json!([]), json!({"ports": [1]}), json!({"ports": [{"id": "x"}]}), twice] {
            target.send("POST", IMPORT, body).await.refused(400, "HTTPBadRequest");
        }
        let crowd = format!("{{\"ports\": [{}{{}}]}}", "{},".repeat(200_000));
        target.send("POST", IMPORT, crowd).await.refused(413, "HTTPRequestEntityTooLarge");
    };
    target.unchanged_by(attempts).await;
}

#[tokio::test]
async fn nothing_that_exists_is_overwritten() {
    let (lists, target) = (furnished_lists().await, Cloud::start().await);
    let own = target.member_of("red");
    let port = own.port(&own.network().await, json!({})).await;
    let report = target.send("POST", IMPORT, &lists).await.expect(200);
    assert!(report["refusals"][0]["reason"].as_str().unwrap().contains("default group"), "{report}");

    own.delete("port", &port).await.expect(204);
    assert_eq!(target.send("POST", IMPORT, &lists).await.expect(200)["is_stored"], true);
    let again = async {
        let report = target.send("POST", IMPORT, &lists).await.expect(200);
        assert_eq!(report["refusals"][0]["reason"], "It exists here already.");
    };
    target.unchanged_by(again).await;
}

#[tokio::test]
async fn what_cannot_be_carried_is_listed() {
    let (mut lists, target) = (furnished_lists().await, Cloud::start().await);
    let fresh = |number: u8| format!("00000000-0000-4000-8000-0000000000{number:02}");
    lists["ndp_proxies"] = json!([{"id": fresh(1)}]);
    push(&mut lists, "networks", json!({"id": fresh(2), "name": "HA network tenant blue", "project_id": ""}));
    push(&mut lists, "subnets", json!({"id": fresh(3), "network_id": fresh(2)}));
    let snat = json!({"id": fresh(4), "network_id": lists["networks"][0]["id"], "device_owner": "network:router_centralized_snat"});
    push(&mut lists, "ports", snat);
    let grant = json!({"id": fresh(5), "object_type": "ndp_proxy", "object_id": fresh(1), "action": "access_as_shared", "target_tenant": "*"});
    push(&mut lists, "rbac-policies", grant);
    push(&mut lists, "extensions", json!({"alias": "teleport"}));
    let port = find(&mut lists, "ports", "dns_name", "web");
    (port["numa_affinity_policy"], port["hints"]) = (json!("required"), Value::Null);
    let port = port["id"].clone();
    find(&mut lists, "ports", "device_owner", "network:router_gateway")["binding:host_id"] =
        "network1".into();
    (lists["quotas"][0]["pigeon"], lists["quotas"][0]["dove"]) = (json!(3), json!(-1));

    let report = target.send("POST", IMPORT, &lists).await.expect(200);
    assert_has(&report, json!({"is_stored": true, "missing_extensions": ["teleport"]}));
    let plumbing = "Neutron's own plumbing, which is not needed here";
    let losses = json!([
        {"path": "networks", "reason": plumbing, "ids": [fresh(2)]},
        {"path": "subnets", "reason": plumbing, "ids": [fresh(3)]},
        {"path": "ports", "reason": plumbing, "ids": [fresh(4)]},
        {"path": "rbac-policies", "reason": "what it shares is not carried", "ids": [fresh(5)]},
        {"path": "ndp_proxies", "reason": "this server has no such collection", "ids": [fresh(1)]},
        {"path": "quotas", "reason": "the value of pigeon is not kept", "ids": ["blue"]},
        {"path": "ports", "reason": "the value of numa_affinity_policy is not kept", "ids": [port]},
    ]);
    assert_eq!(report["losses"], losses);
    target.get(&format!("networks/{}", fresh(2))).await.refused(404, "NetworkNotFound");
}

#[tokio::test]
async fn a_role_that_may_only_watch_cannot_import() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    let rules = "use_operator_api: role:watcher or role:mover\n\
        change_through_operator_api: role:mover or role:outsider\n";
    for (rules, mover_status) in [(rules.lines().next().unwrap(), 403), (rules, 200)] {
        std::fs::write(&file, rules).unwrap();
        let cloud = Cloud::configured(|config| config.policy_file = Some(file.clone())).await;
        let with_role = |role| cloud.member_of("blue").with_header("x-roles", role);
        with_role("watcher").get(IMPORT).await.expect(200);
        for (role, status) in [("watcher", 403), ("outsider", 403), ("mover", mover_status)] {
            with_role(role).send("POST", IMPORT, json!({"networks": []})).await.expect(status);
        }
    }
}
