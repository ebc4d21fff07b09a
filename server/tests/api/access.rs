use serde_json::json;

use crate::harness::*;

const FORBIDDEN: &str = "PolicyNotAuthorized";

#[tokio::test]
async fn another_projects_records_do_not_exist() {
    let cloud = Cloud::start().await;
    let (owner, stranger) = (cloud.member_of("owner"), cloud.with_header("x-project-id", "stranger"));
    let network = owner.network().await;
    assert_has(&network, json!({"project_id": "owner", "tenant_id": "owner"}));
    let records = [
        ("subnet", "SubnetNotFound", owner.subnet(&network, "10.0.0.0/24").await),
        ("port", "PortNotFound", owner.port(&network, json!({})).await),
        (
            "subnetpool",
            "SubnetPoolNotFound",
            owner.create("subnetpool", json!({"prefixes": ["10.0.0.0/8"]})).await,
        ),
        ("network", "NetworkNotFound", network.clone()),
    ];
    let requests = async {
        for (kind, missing, record) in &records {
            assert_eq!((owner.list(kind, "").await.len(), cloud.list(kind, "").await.len()), (1, 1));
            for query in ["", "project_id=owner", &format!("id={}", id(record))] {
                assert!(stranger.list(kind, query).await.is_empty());
            }
            let path = path(kind, record);
            stranger.get(&path).await.refused(404, missing);
            stranger.get(&format!("{path}/tags")).await.refused(404, missing);
            stranger.get(&format!("{kind}s?limit=1&marker={}", id(record))).await.refused(404, missing);
            stranger.put(kind, record, json!({"name": "mine"})).await.refused(404, missing);
            stranger.delete(kind, record).await.refused(404, missing);
        }
        stranger.post("port", on(&network, json!({}))).await.refused(404, "NetworkNotFound");
    };
    cloud.unchanged_by(requests).await;
}

/// Field cases A1 and A2.
#[tokio::test]
async fn a_shared_network_can_be_used_but_not_changed() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("guest");
    let network = cloud.create("network", json!({"shared": true})).await;
    let external = cloud.create("network", json!({"router:external": true})).await;
    let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
    let port = member.port(&network, json!({})).await;
    assert_eq!(member.list("network", "").await.len(), 2);
    assert_eq!(member.list("subnet", "shared=true").await, std::slice::from_ref(&subnet));
    let requests = async {
        let service = json!({"device_owner": "network:dhcp"});
        for answer in [
            member.put("network", &network, json!({"name": "mine"})).await,
            member.delete("subnet", &subnet).await,
            member.send("PUT", &(path("network", &network) + "/tags/mine"), "").await,
            member.post("subnet", subnet_on(&network, "10.1.0.0/24", json!({}))).await,
            member.post("port", on(&external, json!({}))).await,
            member.post("port", on(&network, service.clone())).await,
            member.put("port", &port, service).await,
            member.post("port", on(&network, json!({"mac_address": "02:00:00:00:00:01"}))).await,
            member.put("port", &port, json!({"fixed_ips": [{"ip_address": "10.0.0.1"}]})).await,
        ] {
            answer.refused(403, FORBIDDEN);
        }
        cloud.put("network", &network, json!({"shared": false})).await.refused(409, "InvalidSharedSetting");
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn some_attributes_and_routes_are_for_admins() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("p");
    let network = member.create("network", json!({"shared": false, "project_id": "p"})).await;
    let port = member.port(&network, json!({})).await;
    assert_eq!((network.get("provider:network_type"), port.get("binding:host_id")), (None, None));
    let requests = async {
        for answer in [
            member.post("network", json!({"shared": true})).await,
            member.post("network", json!({"provider:network_type": "local"})).await,
            member.put("network", &network, json!({"router:external": true})).await,
            member.put("port", &port, json!({"binding:host_id": ""})).await,
            member.get("ports?sort_key=binding:host_id&sort_dir=asc").await,
            member.get("/deuteron/v1/hello").await,
        ] {
            answer.refused(403, FORBIDDEN);
        }
        member.post("network", json!({"tenant_id": "other"})).await.refused(400, "HTTPBadRequest");
    };
    cloud.unchanged_by(requests).await;
    cloud.create("network", json!({"shared": true})).await;
    let found = member.list("network", "provider:network_type=vxlan").await;
    assert_eq!(found.iter().map(id).collect::<Vec<_>>(), [id(&network)]);
    cloud.get("/deuteron/v1/hello").await.expect(200);
    member.with_header("x-roles", "member, Admin").get("/deuteron/v1/hello").await.expect(200);
}

#[tokio::test]
async fn a_networks_owner_sees_and_deletes_others_ports_and_pages_through_them_all() {
    let cloud = Cloud::start().await;
    let (owner, guest) = (cloud.member_of("owner"), cloud.member_of("guest"));
    let shared = cloud.create("network", json!({"shared": true, "project_id": "owner"})).await;
    let (own, private) = (owner.network().await, guest.network().await);
    let mut expected = Vec::new();
    for _ in 0..3 {
        expected.push(owner.port(&own, json!({})).await);
        expected.push(owner.port(&shared, json!({})).await);
        expected.push(guest.port(&shared, json!({})).await);
        guest.port(&private, json!({})).await;
    }
    let visitor = expected[2].clone();
    expected.sort_by(|a, b| id(a).cmp(id(b)));
    let mut pages = owner.list("port", "limit=2").await;
    for _ in 0..5 {
        let query = format!("limit=2&marker={}", id(pages.last().unwrap()));
        pages.extend(owner.list("port", &query).await);
    }
    assert_eq!(pages, expected);

    owner.put("port", &visitor, json!({"name": "mine"})).await.refused(403, FORBIDDEN);
    owner.delete("port", &visitor).await.expect(204);
}

/// Nova lists ports so, with the member's token, to confirm or revert a resize.
#[tokio::test]
async fn a_member_finds_its_own_ports_by_a_host_that_it_is_not_shown() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"shared": true, "project_id": "p"})).await;
    for (name, project, host) in [("own", "p", "a"), ("elsewhere", "p", "b"), ("visitor", "q", "a")] {
        cloud.port(&network, json!({"name": name, "project_id": project, "binding:host_id": host})).await;
    }
    let member = cloud.member_of("p");
    assert_eq!(member.list("port", "").await.len(), 3);
    let found = member.list("port", "binding:host_id=a").await;
    assert_eq!((names(&found), found[0].get("binding:host_id")), (vec!["own"], None));
    assert_eq!(member.list("port", "binding:vif_type=binding_failed").await.len(), 2);
    assert_eq!(cloud.list("port", "binding:host_id=a").await.len(), 2);
}

#[tokio::test]
async fn managers_and_services_set_more_than_members() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("p");
    let manager = member.with_header("x-roles", "manager");
    let service = cloud.member_of("nova").with_header("x-roles", "service");
    let port = member.port(&member.network().await, json!({})).await;
    let mac = json!({"mac_address": "02:00:00:00:00:01"});
    member.put("port", &port, mac.clone()).await.refused(403, FORBIDDEN);
    manager.update("port", &port, mac).await;
    let binding =
        json!({"binding:host_id": "h", "binding:profile": {"a": 1}, "device_owner": "compute:nova"});
    manager.put("port", &port, binding.clone()).await.refused(403, FORBIDDEN);
    assert_has(&service.update("port", &port, binding.clone()).await, binding);
    member.delete("port", &port).await.refused(403, FORBIDDEN);
    service.delete("port", &port).await.expect(204);
}

#[tokio::test]
async fn an_operators_file_replaces_rules() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    let rules = r#"
        "create_network:shared": "role:sharer"
        "get_network:provider:network_type": "rule:owner"
        "create_port:mac_address": "!"
        "get_router": "@"
    "#;
    std::fs::write(&file, rules).unwrap();
    let cloud = Cloud::configured(|config| config.policy_file = Some(file.clone())).await;
    let (owner, other) = (cloud.member_of("p").with_header("x-roles", "member,sharer"), cloud.member_of("q"));
    let network = owner.create("network", json!({"shared": true})).await;
    assert_has(&network, json!({"provider:network_type": "vxlan"}));
    assert_eq!(other.list("network", "").await[0].get("provider:network_type"), None);
    assert!(other.list("network", "provider:network_type=vxlan").await.is_empty());
    let bulk = json!({"ports": [on(&network, json!({})), on(&network, json!({"mac_address": "02:00:00:00:00:01"}))]});
    cloud.unchanged_by(async { cloud.send("POST", "ports", bulk).await.refused(403, FORBIDDEN) }).await;
    // No rule carries a caller beyond its project's reach.
    other.get(&path("router", &owner.create("router", json!({})).await)).await.refused(404, "RouterNotFound");

    std::fs::write(&file, r#"{"get_port": "role:a or"}"#).unwrap();
    let mut config = deuteron_server::Config::new(database_in(&folder));
    config.policy_file = Some(file.clone());
    let error = deuteron_server::Server::open(config).await.err().unwrap().to_string();
    assert!(error.starts_with(&format!("{}: rule 'get_port': ", file.display())), "{error}");
}

#[tokio::test]
async fn no_filter_gives_away_what_a_rule_hides() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("policy.yaml");
    std::fs::write(&file, r#"{"get_network:tags": "rule:owner", "get_port:fixed_ips": "!"}"#).unwrap();
    let cloud = Cloud::configured(|config| config.policy_file = Some(file)).await;
    let member = cloud.member_of("p");
    cloud.create("network", json!({"name": "other", "shared": true, "tags": ["a"]})).await;
    member.create("network", json!({"name": "own", "tags": ["a"]})).await;
    for query in ["tags=a", "tags-any=a", "not-tags=b", "not-tags-any=b"] {
        assert_eq!(names(&member.list("network", query).await), ["own"], "{query}");
    }
    member.get("ports?fixed_ips=ip_address_substr=10.").await.refused(403, FORBIDDEN);
}
