//! The rules that new security groups start with.

use serde_json::{Value, json};

use crate::harness::*;
use crate::import::{IMPORT, lists_of};

const TEMPLATE: &str = "default_security_group_rule";
const GROUP: &str = "security_group";

fn ssh(mut more: Value) -> Value {
    (more["direction"], more["protocol"]) = ("ingress".into(), "tcp".into());
    (more["port_range_min"], more["port_range_max"]) = (22.into(), 22.into());
    more
}

/// Each rule's direction, port and remote group, in order.
fn rules(group: &Value) -> Vec<String> {
    let describe = |rule: &Value| {
        let remote = rule["remote_group_id"].as_str().unwrap_or("any").replace(id(group), "itself");
        format!("{} {} {remote}", rule["direction"].as_str().unwrap(), rule["port_range_min"])
    };
    let mut rules = Vec::from_iter(group["security_group_rules"].as_array().unwrap().iter().map(describe));
    rules.sort();
    rules
}

async fn default_group(cloud: &Cloud, project: &str) -> Value {
    cloud.member_of(project).list(GROUP, "name=default").await.remove(0)
}

async fn delete_all(cloud: &Cloud) {
    for template in cloud.list(TEMPLATE, "").await {
        cloud.delete(TEMPLATE, &template).await.expect(204);
    }
}

#[tokio::test]
async fn the_stock_templates_are_read_without_a_write_and_stay_deleted() {
    let cloud = Cloud::start().await;
    let red = cloud.member_of("red");
    let stock = cloud.unchanged_by(red.list(TEMPLATE, "used_in_default_sg=true")).await;
    assert_eq!(stock.len(), 4);
    assert_eq!(red.show(TEMPLATE, &stock[0]).await, stock[0]);
    assert_eq!(red.list(TEMPLATE, "remote_group_id=PARENT&used_in_non_default_sg=false").await.len(), 2);
    let old = red.create(GROUP, json!({})).await;
    assert_eq!(rules(&old), ["egress null any"; 2]);

    delete_all(&cloud).await;
    let cloud = cloud.restart().await;
    assert_eq!(cloud.list(TEMPLATE, "").await, [] as [Value; 0]);
    assert_eq!(rules(&cloud.create(GROUP, json!({})).await), [""; 0]);
    assert_eq!(rules(&default_group(&cloud, "blue").await), [""; 0]);
    assert_eq!(rules(&cloud.show(GROUP, &old).await), rules(&old));
}

#[tokio::test]
async fn a_new_group_gets_the_templates_of_its_kind() {
    let cloud = Cloud::start().await;
    let (red, bastions) = (cloud.member_of("red"), cloud.create(GROUP, json!({})).await);
    cloud.create(TEMPLATE, ssh(json!({"remote_group_id": "PARENT"}))).await;
    let defaults_only = json!({"remote_group_id": id(&bastions), "used_in_default_sg": true, "used_in_non_default_sg": false});
    cloud.create(TEMPLATE, ssh(defaults_only)).await;
    let (out, within) = ("egress null any", "ingress null itself");
    assert_eq!(rules(&red.create(GROUP, json!({})).await), [out, out, "ingress 22 itself"]);
    let from_bastions = format!("ingress 22 {}", id(&bastions));
    assert_eq!(rules(&default_group(&cloud, "red").await), [out, out, &from_bastions, within, within]);

    cloud.delete(GROUP, &bastions).await.expect(204);
    assert_eq!(rules(&default_group(&cloud, "blue").await), [out, out, within, within]);
}

#[tokio::test]
async fn no_template_can_stop_projects_from_making_groups() {
    let cloud = Cloud::start().await;
    for (sent, status, kind) in [
        (
            json!({"direction": "egress", "remote_ip_prefix": "0.0.0.0/0"}),
            409,
            "DefaultSecurityGroupRuleExists",
        ),
        (json!({"direction": "ingress", "port_range_min": 1}), 400, "SecurityGroupProtocolRequiredWithPorts"),
        (ssh(json!({"remote_ip_prefix": "::/0"})), 400, "SecurityGroupRuleParameterConflict"),
        (ssh(json!({"remote_group_id": NO_SUCH_ID})), 404, "SecurityGroupNotFound"),
    ] {
        cloud.unchanged_by(cloud.post(TEMPLATE, sent)).await.refused(status, kind);
    }
    // The stock's PARENT is the tenth remote group.
    for count in 1..=10 {
        let addresses = cloud.create("address_group", json!({})).await;
        let answer = cloud.post(TEMPLATE, ssh(json!({"remote_address_group_id": id(&addresses)}))).await;
        if count == 10 {
            answer.refused(409, "OverQuota");
        } else {
            answer.expect(201);
            cloud.delete("address_group", &addresses).await.refused(409, "AddressGroupInUse");
        }
    }
    let stateless = cloud.member_of("red").create(GROUP, json!({"stateful": false})).await;
    assert_eq!(rules(&stateless).len(), 11);
}

#[tokio::test]
async fn an_import_brings_changed_templates_in_place_of_the_stock() {
    let source = Cloud::start().await;
    let imported = async |target: Cloud| {
        let report = target.send("POST", IMPORT, lists_of(&source).await).await.expect(200);
        assert_has(&report, json!({"is_stored": true, "losses": []}));
        target.restart().await.list(TEMPLATE, "").await
    };
    let changed = Cloud::start().await;
    changed.create(TEMPLATE, ssh(json!({}))).await;
    assert_eq!(imported(changed).await.len(), 5);

    let bastions = source.create(GROUP, json!({})).await;
    source.create(TEMPLATE, ssh(json!({"remote_group_id": id(&bastions), "description": "ssh"}))).await;
    assert_eq!(imported(Cloud::start().await).await, source.list(TEMPLATE, "").await);
    delete_all(&source).await;
    assert_eq!(imported(Cloud::start().await).await, [] as [Value; 0]);
}
