use serde_json::{Value, json};

use crate::harness::*;

const SHARED: &str = "access_as_shared";

async fn try_grant(owner: &Client, kind: &str, record: &Value, action: &str, target: &str) -> Answer {
    let grant =
        json!({"object_type": kind, "object_id": id(record), "action": action, "target_tenant": target});
    owner.post("rbac_policy", grant).await
}

async fn grant(owner: &Client, kind: &str, record: &Value, action: &str, target: &str) -> Value {
    try_grant(owner, kind, record, action, target).await.expect(201)["rbac_policy"].take()
}

#[tokio::test]
async fn each_kind_opens_to_one_project_for_as_long_as_it_is_used() {
    let cloud = Cloud::start().await;
    let [owner, friend, stranger] = ["owner", "friend", "stranger"].map(|project| cloud.member_of(project));
    let (home, group) = (friend.network().await, friend.create("security_group", json!({})).await);
    for (kind, attributes, user) in [
        ("network", json!({}), "port"),
        ("security_group", json!({}), "port"),
        ("address_group", json!({}), "security_group_rule"),
        ("address_scope", json!({"ip_version": 4}), "subnetpool"),
        ("subnetpool", json!({"prefixes": ["10.0.0.0/8"]}), "subnet"),
    ] {
        let record = owner.create(kind, attributes).await;
        let using = match kind {
            "network" => on(&record, json!({})),
            "security_group" => on(&home, json!({"security_groups": [id(&record)]})),
            "address_group" => {
                json!({"security_group_id": id(&group), "direction": "ingress", "remote_address_group_id": id(&record)})
            }
            "address_scope" => json!({"prefixes": ["10.0.0.0/8"], "address_scope_id": id(&record)}),
            _ => on(&home, json!({"subnetpool_id": id(&record), "ip_version": 4, "prefixlen": 24})),
        };
        let lists =
            async |client: &Client| client.list(kind, "").await.iter().any(|found| id(found) == id(&record));
        try_grant(&friend, kind, &record, SHARED, "friend").await.expect(404);
        try_grant(&owner, kind, &record, SHARED, "*").await.expect(403);
        let policy = grant(&owner, kind, &record, SHARED, "friend").await;
        try_grant(&owner, kind, &record, SHARED, "friend").await.refused(409, "DuplicateRbacPolicy");
        try_grant(&friend, kind, &record, SHARED, "stranger").await.refused(400, "InvalidInput");
        owner.put("rbac_policy", &policy, json!({"target_tenant": "*"})).await.expect(403);
        assert_eq!((lists(&friend).await, lists(&stranger).await), (true, false), "{kind}");
        let refusal = if kind == "address_group" { 404 } else { 403 };
        friend.put(kind, &record, json!({"name": "mine"})).await.expect(refusal);
        stranger.get(&path(kind, &record)).await.expect(404);

        let used = friend.create(user, using).await;
        owner.delete("rbac_policy", &policy).await.refused(409, "RbacPolicyInUse");
        owner
            .put("rbac_policy", &policy, json!({"target_tenant": "x"}))
            .await
            .refused(409, "RbacPolicyInUse");
        friend.delete(user, &used).await.expect(204);
        owner.update("rbac_policy", &policy, json!({"target_tenant": "stranger"})).await;
        assert_eq!((lists(&friend).await, lists(&stranger).await), (false, true), "{kind}");
        owner.delete(kind, &record).await.expect(204);
        assert!(cloud.list("rbac_policy", "").await.is_empty());
    }
}

#[tokio::test]
async fn a_networks_flags_and_grants_follow_each_other() {
    let cloud = Cloud::start().await;
    let [friend, stranger] = ["friend", "stranger"].map(|project| cloud.member_of(project));
    let network = cloud.create("network", json!({"shared": true})).await;
    cloud.subnet(&network, "203.0.113.0/24").await;
    let to_all = cloud.list("rbac_policy", "").await.remove(0);
    assert_has(&to_all, json!({"object_id": id(&network), "action": SHARED, "target_tenant": "*"}));
    let named = grant(&cloud, "network", &network, SHARED, "friend").await;
    let port = friend.port(&network, json!({})).await;
    cloud.delete("rbac_policy", &to_all).await.expect(204);
    let shown = (cloud.show("network", &network).await, friend.show("network", &network).await);
    assert_eq!((&shown.0["shared"], &shown.1["shared"]), (&json!(false), &json!(true)));
    friend.delete("port", &port).await.expect(204);
    cloud.delete("rbac_policy", &named).await.expect(204);

    let external = grant(&cloud, "network", &network, "access_as_external", "friend").await;
    assert_eq!(friend.show("network", &network).await["router:external"], true);
    for kind in ["network", "subnet", "floatingip_pool"] {
        assert_eq!(
            (friend.list(kind, "").await.len(), stranger.list(kind, "").await.len()),
            (1, 0),
            "{kind}"
        );
    }
    let gateway = json!({"external_gateway_info": {"network_id": id(&network)}});
    stranger.post("router", gateway.clone()).await.expect(404);
    let router = friend.create("router", gateway).await;
    cloud.delete("rbac_policy", &external).await.refused(409, "RbacPolicyInUse");
    friend.delete("router", &router).await.expect(204);
    cloud.update("network", &network, json!({"router:external": false})).await;
    assert!(cloud.list("rbac_policy", "").await.is_empty());
}

#[tokio::test]
async fn the_default_external_network_stays_open_to_all() {
    let cloud = Cloud::start().await;
    cloud.create("network", json!({"router:external": true, "is_default": true})).await;
    let to_all = cloud.list("rbac_policy", "").await.remove(0);
    cloud.delete("rbac_policy", &to_all).await.refused(409, "RbacPolicyInUse");
    cloud.put("rbac_policy", &to_all, json!({"target_tenant": "p"})).await.refused(409, "RbacPolicyInUse");
}

#[tokio::test]
async fn a_pool_is_shared_only_with_who_can_see_its_address_scope() {
    let cloud = Cloud::start().await;
    let (owner, friend) = (cloud.member_of("owner"), cloud.member_of("friend"));
    let scope = owner.create("address_scope", json!({"ip_version": 4})).await;
    let in_scope = |prefix: &str| json!({"prefixes": [prefix], "address_scope_id": id(&scope)});
    let pool = owner.create("subnetpool", in_scope("10.0.0.0/16")).await;
    try_grant(&owner, "subnetpool", &pool, SHARED, "friend").await.expect(400);
    grant(&owner, "address_scope", &scope, SHARED, "friend").await;
    grant(&owner, "subnetpool", &pool, SHARED, "friend").await;
    let friends = friend.create("subnetpool", in_scope("10.2.0.0/16")).await;
    let grown = json!({"prefixes": ["10.2.0.0/15"]});
    friend.put("subnetpool", &friends, grown).await.refused(400, "IllegalSubnetPoolUpdate");
}
