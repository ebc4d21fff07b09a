use deuteron_server::QuotaConfig;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::*;
use crate::routers::{attach, external, gateway_on};

async fn with_default_quotas() -> Cloud {
    Cloud::configured(|config| config.quotas = QuotaConfig::default()).await
}

async fn set(client: &Client, limits: Value) -> Answer {
    client.send("PUT", "quotas/red", json!({"quota": limits})).await
}

#[tokio::test]
async fn an_admin_sets_quotas_and_a_project_reads_its_own() {
    let cloud = with_default_quotas().await;
    let red = cloud.member_of("red");
    let defaults = red.get("quotas/red").await.expect(200);
    assert_has(&defaults["quota"], json!({"network": 100, "port": 500, "subnetpool": -1}));
    assert_eq!(red.get("quotas/tenant").await.expect(200), json!({"tenant": {"tenant_id": "red"}}));
    red.network().await;
    let refusals = async {
        for path in ["quotas", "quotas/blue", "quotas/blue/details", "quotas/blue/default"] {
            red.get(path).await.refused(403, "PolicyNotAuthorized");
        }
        set(&red, json!({"network": 1000})).await.refused(403, "PolicyNotAuthorized");
        red.send("DELETE", "quotas/red", "").await.refused(403, "PolicyNotAuthorized");
        for limits in
            [json!({"network": -2}), json!({"network": 0}), json!({"port": 1u64 << 31}), json!({"x": 1})]
        {
            set(&cloud, limits).await.refused(400, "HTTPBadRequest");
        }
    };
    cloud.unchanged_by(refusals).await;

    set(&cloud, json!({"network": 0, "force": true})).await.expect(200);
    assert_has(
        &set(&cloud, json!({"port": "7"})).await.expect(200)["quota"],
        json!({"network": 0, "port": 7}),
    );
    let cloud = cloud.restart().await;
    let details = cloud.get("quotas/red/details").await.expect(200);
    assert_eq!(details["quota"]["network"], json!({"limit": 0, "used": 1, "reserved": 0}));
    assert_has(&cloud.get("quotas").await.expect(200)["quotas"][0], json!({"project_id": "red", "port": 7}));
    assert_eq!(cloud.get("quotas/red/default").await.expect(200)["quota"]["port"], -1);
    cloud.send("DELETE", "quotas/red", "").await.expect(204);
    cloud.send("DELETE", "quotas/red", "").await.refused(404, "TenantQuotaNotFound");
}

/// Field case A4.
#[tokio::test]
async fn twenty_requests_for_the_last_five_get_five() {
    let cloud = with_default_quotas().await;
    let red = cloud.member_of("red");
    set(&cloud, json!({"network": 5})).await.expect(200);
    red.send("POST", "networks", json!({"networks": vec![json!({}); 6]})).await.refused(409, "OverQuota");
    let answers = join_all((0..20).map(|_| red.post("network", json!({})))).await;
    let (made, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 201);
    assert_eq!(made.len(), 5);
    refused.into_iter().for_each(|answer| answer.refused(409, "OverQuota"));

    cloud.post("network", json!({"project_id": "red"})).await.refused(409, "OverQuota");
    cloud.member_of("blue").network().await;
    red.delete("network", &made[0].body["network"]).await.expect(204);
    red.network().await;
}

#[tokio::test]
async fn each_kind_has_a_quota_but_what_the_server_makes_is_never_refused() {
    let cloud = with_default_quotas().await;
    let (outside, red) = (external(&cloud).await, cloud.member_of("red"));
    let limits = json!({"port": 0, "security_group": 0, "security_group_rule": 0, "subnetpool": 0,
        "floatingip": 1, "router": 1, "subnet": 1});
    set(&cloud, limits).await.expect(200);
    let (network, floating) = (red.network().await, json!({"floating_network_id": id(&outside)}));
    let router = red.create("router", gateway_on(&outside)).await;
    attach(&red, &router, &red.subnet(&network, "10.0.0.0/24").await).await.expect(200);
    red.create("floatingip", floating.clone()).await;
    let group = red.list("security_group", "").await.remove(0);
    for (kind, attributes) in [
        ("port", on(&network, json!({}))),
        ("port", on(&network, json!({"device_owner": "network:floatingip"}))),
        ("subnet", subnet_on(&network, "10.1.0.0/24", json!({}))),
        ("subnetpool", json!({"prefixes": ["10.0.0.0/8"]})),
        ("router", json!({})),
        ("floatingip", floating),
        ("security_group", json!({})),
        ("security_group_rule", json!({"security_group_id": id(&group), "direction": "ingress"})),
    ] {
        let answer = red.post(kind, attributes).await;
        assert!(answer.body.to_string().contains(&format!("['{kind}']")), "{answer:?}");
        answer.refused(409, "OverQuota");
    }
}

#[tokio::test]
async fn kinds_without_a_quota_are_still_bounded_for_each_project() {
    let (cloud, pool) = (Cloud::start().await, json!({"prefixes": ["10.0.0.0/8"]}));
    for (kind, fields) in [
        ("address_group", json!({})),
        ("address_scope", json!({"ip_version": 4})),
        ("subnetpool", pool.clone()),
    ] {
        let (greedy, collection) = (cloud.member_of("greedy"), format!("{}s", kind.replace('_', "-")));
        let bulk = json!({format!("{kind}s"): vec![&fields; 1_000]});
        greedy.send("POST", &format!("/v2.0/{collection}"), bulk).await.expect(201);
        greedy.post(kind, fields.clone()).await.refused(409, "OverQuota");
        cloud.member_of("modest").create(kind, fields).await;
    }
    cloud.send("PUT", "quotas/greedy", json!({"quota": {"subnetpool": 1_001}})).await.expect(200);
    cloud.member_of("greedy").create("subnetpool", pool).await;
}

#[tokio::test]
async fn a_projects_address_groups_are_bounded_together() {
    let cloud = Cloud::start().await;
    let (greedy, one) = (cloud.member_of("greedy"), json!({"addresses": ["10.1.0.0/16"]}));
    let prefixes: Vec<_> = (0..1_000).map(|n| format!("10.0.{}.{}/32", n / 256, n % 256)).collect();
    let bulk = json!({"address_groups": vec![json!({"addresses": prefixes}); 100]});
    let made = greedy.send("POST", "address-groups", bulk).await.expect(201);
    greedy.post("address_group", one.clone()).await.refused(409, "OverQuota");
    let add = format!("{}/add_addresses", path("address_group", &made["address_groups"][0]));
    greedy.send("PUT", &add, &one).await.refused(409, "OverQuota");
    cloud.member_of("modest").create("address_group", one).await;
}

#[tokio::test]
async fn flows_have_a_quota_that_refuses_only_a_projects_own_growth() {
    let cloud = with_default_quotas().await;
    let (red, blue) = (cloud.member_of("red"), cloud.member_of("blue"));
    let used = async || red.get("quotas/red/details").await.expect(200)["quota"]["flow"]["used"].clone();
    let hosts = |range: std::ops::Range<u8>| Vec::from_iter(range.map(|host| format!("11.0.0.{host}/32")));
    set(&cloud, json!({"flow": 300})).await.expect(200);
    let group = red.create("address_group", json!({"addresses": hosts(0..200)})).await;
    let edit = async |verb: &str, range| {
        let path = format!("address-groups/{}/{verb}_addresses", id(&group));
        red.send("PUT", &path, json!({"addresses": hosts(range)})).await
    };
    let shared = cloud.create("network", json!({"shared": true})).await;
    let subnet = cloud.subnet(&shared, "10.0.0.0/24").await;
    let own = red.network().await;
    let fixed = json!({"subnet_id": id(&red.subnet(&own, "10.1.0.0/24").await)});
    let large = |count| on(&own, json!({"fixed_ips": vec![&fixed; count]}));
    let answer = cloud.unchanged_by(red.post("port", large(40))).await;
    let message = answer.body["NeutronError"]["message"].to_string();
    answer.refused(409, "OverQuota");
    for words in ["['flow']", "336 flows", "200 for the addresses in address groups; 136 for the addresses"] {
        assert!(message.contains(words), "{message}");
    }
    let port = red.create("port", large(20)).await;
    assert_eq!(used().await, 236);

    // Past its quota, a project can still do all that takes no more room, and strangers cost it nothing.
    set(&cloud, json!({"flow": 10, "force": true})).await.expect(200);
    edit("add", 200..201).await.refused(409, "OverQuota");
    let visitor = red.port(&shared, json!({"fixed_ips": [{"subnet_id": id(&subnet)}]})).await;
    blue.create("address_group", json!({"addresses": hosts(0..200)})).await;
    let follower = red.port(&shared, json!({})).await;
    for number in 0..16 {
        let modes = json!({"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"});
        cloud.create("subnet", subnet_on(&shared, &format!("fd00:{number}::/64"), modes)).await;
    }
    assert_eq!(addresses(&red.show("port", &follower).await).len(), 17);
    cloud.update("port", &port, json!({"binding:host_id": "node1"})).await;
    assert_eq!(used().await, 236);
    edit("remove", 0..50).await.expect(200);
    for port in [&port, &visitor] {
        red.delete("port", port).await.expect(204);
    }
    let cloud = cloud.restart().await;
    assert_eq!(cloud.get("quotas/red/details").await.expect(200)["quota"]["flow"]["used"], 150);
}
