use serde_json::{Value, json};

use crate::harness::*;

const GROUP: &str = "security_group";
const RULE: &str = "security_group_rule";

fn rule_in(group: &Value, mut attributes: Value) -> Value {
    attributes["security_group_id"] = group["id"].clone();
    attributes["direction"] = "ingress".into();
    attributes
}

fn ports(protocol: impl Into<Value>, min: impl Into<Value>, max: impl Into<Value>) -> Value {
    json!({"protocol": protocol.into(), "port_range_min": min.into(), "port_range_max": max.into()})
}

fn rules(group: &Value) -> &[Value] {
    group["security_group_rules"].as_array().unwrap()
}

/// Field case A4.
#[tokio::test]
async fn twenty_first_requests_at_once_make_one_default_group() {
    let cloud = Cloud::start().await;
    let mut requests = tokio::task::JoinSet::new();
    for n in 0..20 {
        let member = cloud.member_of("new");
        requests.spawn(async move {
            match n % 3 {
                0 => assert_eq!(member.list(GROUP, "name=default").await.len(), 1),
                1 => drop(member.network().await),
                _ => drop(member.create(GROUP, json!({})).await),
            }
        });
    }
    requests.join_all().await;
    let cloud = cloud.restart().await;
    let defaults = cloud.list(GROUP, "project_id=new&name=default").await;
    assert_eq!(defaults.len(), 1);
    let admits_members = |rule: &&Value| rule["remote_group_id"] == defaults[0]["id"];
    assert_eq!(
        (rules(&defaults[0]).len(), rules(&defaults[0]).iter().filter(admits_members).count()),
        (4, 2)
    );
}

#[tokio::test]
async fn the_default_group_keeps_its_name_and_comes_back() {
    let cloud = Cloud::start().await;
    let member = cloud.member_of("red");
    let default = member.list(GROUP, "").await.remove(0);
    member.post(GROUP, json!({"name": "Default"})).await.refused(409, "SecurityGroupDefaultAlreadyExists");
    member.put(GROUP, &default, json!({"name": "x"})).await.refused(409, "SecurityGroupCannotUpdateDefault");
    member.delete(GROUP, &default).await.refused(409, "SecurityGroupCannotRemoveDefault");
    cloud.unchanged_by(async { assert!(member.list(GROUP, "project_id=blue").await.is_empty()) }).await;
    cloud.delete(GROUP, &default).await.expect(204);
    assert_ne!(member.list(GROUP, "").await[0]["id"], default["id"]);
}

/// Field case A7.
#[tokio::test]
async fn rules_are_stored_in_neutrons_spelling_and_only_once() {
    let cloud = Cloud::start().await;
    let group = cloud.create(GROUP, json!({})).await;
    let v6 = |protocol: &str| json!({"protocol": protocol, "ethertype": "IPv6"});
    let prefix = |prefix: &str| json!({"remote_ip_prefix": prefix});
    let cases = [
        (ports("TCP", 1, 65535), ports("tcp", (), ()), ports(6, (), ())),
        (ports(132, "5", "6"), ports("132", 5, 6), ports("sctp", 5, 6)),
        (ports("icmp", 0, 0), ports("icmp", 0, 0), ports(1, 0, 0)),
        (json!({"protocol": "any"}), json!({"protocol": null}), prefix("0.0.0.0/0")),
        (json!({"protocol": "icmp", "ethertype": "ipv6"}), v6("ipv6-icmp"), v6("1")),
        (prefix("10.0.0.7"), prefix("10.0.0.7/32"), prefix("10.0.0.7/32")),
        (prefix("10.0.0.7/24"), json!({"normalized_cidr": "10.0.0.0/24"}), prefix("10.0.0.7/24")),
    ];
    for (sent, shown, twin) in cases.clone() {
        assert_has(&cloud.create(RULE, rule_in(&group, sent)).await, shown);
        cloud.post(RULE, rule_in(&group, twin)).await.refused(409, "SecurityGroupRuleExists");
    }
    let group = cloud.show(GROUP, &group).await;
    assert_eq!((rules(&group).len(), &group["revision_number"]), (2 + cases.len(), &json!(1 + cases.len())));
    for embedded in rules(&group) {
        assert_has(embedded, cloud.show(RULE, embedded).await);
    }
}

#[tokio::test]
async fn a_bad_rule_changes_nothing() {
    let cloud = Cloud::start().await;
    let group = cloud.create(GROUP, json!({})).await;
    let cases = [
        (ports((), 1, 2), "SecurityGroupProtocolRequiredWithPorts"),
        (ports("tcp", 9, 2), "SecurityGroupInvalidPortRange"),
        (ports("udp", (), 2), "SecurityGroupInvalidPortRange"),
        (ports("tcp", 0, 2), "SecurityGroupInvalidPortValue"),
        (ports("tcp", 1, 65536), "SecurityGroupInvalidPortValue"),
        (ports("gre", 1, 2), "SecurityGroupInvalidProtocolForPort"),
        (ports("dccp", 1, 2), "SecurityGroupInvalidProtocolForPort"),
        (ports("icmp", 256, ()), "SecurityGroupInvalidIcmpValue"),
        (ports("icmp", 3, 256), "SecurityGroupInvalidIcmpValue"),
        (ports("icmp", (), 1), "SecurityGroupMissingIcmpType"),
        (json!({"protocol": 256}), "SecurityGroupRuleInvalidProtocol"),
        (json!({"protocol": "ipv6-icmp"}), "SecurityGroupEthertypeConflictWithProtocol"),
        (json!({"ethertype": "arp"}), "SecurityGroupRuleInvalidEtherType"),
        (json!({"remote_ip_prefix": "10.0.0.0/33"}), "InvalidCIDR"),
        (json!({"remote_ip_prefix": "::/0"}), "SecurityGroupRuleParameterConflict"),
        (
            json!({"remote_ip_prefix": "10.0.0.1", "remote_group_id": id(&group)}),
            "SecurityGroupMultipleRemoteEntites",
        ),
    ];
    let requests = async {
        for (attributes, kind) in cases {
            cloud.post(RULE, rule_in(&group, attributes)).await.refused(400, kind);
        }
        for (field, value, kind) in [
            ("remote_group_id", NO_SUCH_ID, "SecurityGroupNotFound"),
            ("remote_group_id", "web", "SecurityGroupNotFound"),
            ("remote_address_group_id", NO_SUCH_ID, "AddressGroupNotFound"),
        ] {
            cloud.post(RULE, rule_in(&group, json!({field: value}))).await.refused(404, kind);
        }
        let stranger = cloud.member_of("stranger");
        stranger.post(RULE, rule_in(&group, json!({}))).await.refused(404, "SecurityGroupNotFound");
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn deleting_a_group_takes_the_rules_that_name_it() {
    let cloud = Cloud::start().await;
    let (web, clients) = (cloud.create(GROUP, json!({})).await, cloud.create(GROUP, json!({})).await);
    cloud.create(RULE, rule_in(&web, json!({"remote_group_id": id(&clients)}))).await;
    cloud.delete(GROUP, &clients).await.expect(204);
    assert_has(
        &cloud.show(GROUP, &web).await,
        json!({"revision_number": 3, "security_group_rules": rules(&web)}),
    );
    assert!(cloud.list(RULE, &format!("security_group_id={}", id(&clients))).await.is_empty());
}

#[tokio::test]
async fn a_group_has_a_bounded_number_of_rules_and_remote_groups() {
    let cloud = Cloud::start().await;
    let group = cloud.create(GROUP, json!({})).await;
    let add = async |all: &[Value]| {
        cloud.send("POST", "security-group-rules", json!({"security_group_rules": all})).await
    };
    let remotes =
        cloud.send("POST", "security-groups", json!({"security_groups": vec![json!({}); 51]})).await;
    let remotes = remotes.body["security_groups"].as_array().unwrap().iter();
    let naming: Vec<_> =
        remotes.map(|remote| rule_in(&group, json!({"remote_group_id": id(remote)}))).collect();
    add(&naming).await.refused(409, "OverQuota");
    add(&naming[1..]).await.expect(201);
    let plain: Vec<_> = (1..=949).map(|port| rule_in(&group, ports("tcp", port, port))).collect();
    add(&plain[1..]).await.expect(201);
    add(&plain[..1]).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn an_address_group_gains_and_loses_prefixes() {
    let cloud = Cloud::start().await;
    let set = cloud.create("address_group", json!({"addresses": ["10.0.0.7/24"]})).await;
    let act = async |action: &str, addresses: &[&str]| {
        cloud
            .send(
                "PUT",
                &format!("{}/{action}", path("address_group", &set)),
                json!({"addresses": addresses}),
            )
            .await
    };
    let grown = act("add_addresses", &["fd00::1"]).await.expect(200);
    assert_has(
        &grown["address_group"],
        json!({"addresses": ["10.0.0.0/24", "fd00::1/128"], "revision_number": 2}),
    );
    act("add_addresses", &["10.1.0.0/16", "10.0.0.0/24"]).await.refused(400, "AddressesAlreadyExist");
    act("add_addresses", &["nonsense"]).await.refused(400, "HTTPBadRequest");
    act("remove_addresses", &["10.1.0.0/16"]).await.refused(404, "AddressesNotFound");
    let shrunk = act("remove_addresses", &["10.0.0.0/24"]).await.expect(200);
    assert_eq!(shrunk["address_group"]["addresses"], json!(["fd00::1/128"]));

    let group = cloud.create(GROUP, json!({})).await;
    let rule = cloud.create(RULE, rule_in(&group, json!({"remote_address_group_id": id(&set)}))).await;
    cloud.delete("address_group", &set).await.refused(409, "AddressGroupInUse");
    cloud.delete(RULE, &rule).await.expect(204);
    cloud.delete("address_group", &set).await.expect(204);
}

#[tokio::test]
async fn stateless_groups_give_a_port_at_most_a_hundred_remote_groups() {
    let cloud = Cloud::start().await;
    let bulk = json!({"security_groups": vec![json!({"stateful": false}); 11]});
    let groups = cloud.send("POST", "security-groups", bulk).await.expect(201)["security_groups"].take();
    let ids: Vec<_> = groups.as_array().unwrap().iter().map(id).collect();
    let (group, network) = (&groups[0], cloud.network().await);
    cloud.post("port", on(&network, json!({"security_groups": ids}))).await.refused(409, "OverQuota");
    cloud.port(&network, json!({"security_groups": ids[1..]})).await;

    let naming = |remote| rule_in(group, json!({"remote_group_id": remote}));
    for remote in &ids[1..] {
        cloud.create(RULE, naming(remote)).await;
    }
    cloud.post(RULE, naming(&ids[0])).await.refused(409, "OverQuota");
    cloud.update("security_group", group, json!({"stateful": true})).await;
    cloud.create(RULE, naming(&ids[0])).await;
    cloud.put("security_group", group, json!({"stateful": false})).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn a_bulk_request_may_span_groups_but_not_repeat_a_rule() {
    let cloud = Cloud::start().await;
    let (one, other) = (cloud.create(GROUP, json!({})).await, cloud.create(GROUP, json!({})).await);
    let post = async |groups: [&Value; 2]| {
        let rules = groups.map(|group| rule_in(group, ports("tcp", 22, 22)));
        cloud.send("POST", &collection(RULE), json!({"security_group_rules": rules})).await
    };
    post([&one, &one]).await.refused(409, "DuplicateSecurityGroupRuleInPost");
    post([&one, &other]).await.expect(201);
    post([&one, &other]).await.refused(409, "SecurityGroupRuleExists");
}
