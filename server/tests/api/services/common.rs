//! What every plugin's records have: quotas, notifications, and a life across restarts.

use serde_json::json;

use super::{PROJECT, Site, recipe};
use crate::harness::*;
use crate::notifications::Notifying;

#[tokio::test]
async fn each_kind_is_under_its_quota() {
    let cloud = Cloud::start().await;
    let (mut site, quotas) = (Site::bare(&cloud).await, format!("quotas/{PROJECT}"));
    for (kind, _) in recipe() {
        // A policy has at most two rules of a type.
        if collection(kind).starts_with("qos/policies/") {
            site.add(kind).await;
            continue;
        }
        let name = match kind {
            "policy" => "qos_policy",
            "rule" => "l7rule",
            kind => kind,
        };
        cloud.send("PUT", &quotas, json!({"quota": {name: 0}})).await.expect(200);
        site.post(kind, json!({})).await.refused(409, "OverQuota");
        cloud.send("PUT", &quotas, json!({"quota": {name: 1}})).await.expect(200);
        site.add(kind).await;
        let details = site.owner.get(&format!("{quotas}/details")).await.expect(200);
        assert_eq!(details["quota"][name], json!({"limit": 1, "used": 1, "reserved": 0}), "{name}");
    }
}

#[tokio::test]
async fn each_kinds_life_is_told_and_leaves_nothing_behind() {
    let mut it = Notifying::start().await;
    let mut site = Site::bare(&it.cloud).await;
    let before = it.cloud.feed.model.borrow().clone();
    it.news().await;
    for (kind, _) in recipe() {
        site.add(kind).await;
        let [_, end] = it.pair(&format!("{kind}.create")).await;
        assert_eq!(end[kind]["id"], site.records[kind]["id"]);
        site.put(kind, json!({})).await.expect(200);
        let [start, _] = it.pair(&format!("{kind}.update")).await;
        assert_eq!(start["id"], site.records[kind]["id"]);
    }
    site.put("firewall_group", json!({"ports": []})).await.expect(200);
    it.news().await;
    for (kind, _) in recipe().into_iter().rev() {
        site.send("DELETE", &site.path(kind), json!({})).await.expect(204);
        let [_, end] = it.pair(&format!("{kind}.delete")).await;
        assert_eq!(end[format!("{kind}_id")], site.records[kind]["id"]);
    }
    let after = it.cloud.feed.model.borrow().clone();
    let come_or_gone = after.changes_since(&before).filter(|it| it.before.is_none() || it.after.is_none());
    assert_eq!(Vec::from_iter(come_or_gone.map(|change| change.record)), []);
}

#[tokio::test]
async fn actions_are_told() {
    let mut it = Notifying::start().await;
    let site = Site::build(&it.cloud).await;
    it.news().await;
    let (subports, rule) =
        (site.sent("trunk")["sub_ports"].take(), json!({"firewall_rule_id": "<firewall_rule>"}));
    let members = json!({"members": [site.sent("member")]});
    for (kind, action, body, event) in [
        ("trunk", "remove_subports", json!({"sub_ports": subports}), "subports.delete.end"),
        ("trunk", "add_subports", json!({"sub_ports": subports}), "subports.create.end"),
        ("firewall_policy", "remove_rule", rule.clone(), "firewall_policy.update.remove_rule"),
        ("firewall_policy", "insert_rule", rule, "firewall_policy.update.insert_rule"),
        ("pool", "members", members, "members.update.end"),
    ] {
        let answer = site.send("PUT", &format!("{}/{action}", site.path(kind)), body).await;
        assert!(answer.status < 300, "{action}: {}", answer.body);
        let [message] = &it.news().await[..] else { panic!("{event} did not come alone") };
        assert_eq!(message["event_type"], event);
        assert!(message["payload"].to_string().contains(id(&site.records[kind])), "{message}");
    }
}

#[tokio::test]
async fn many_outer_ports_can_lead_to_one() {
    let cloud = Cloud::start().await;
    let site = Site::bare(&cloud).await;
    let ranges = json!({"external_port": null, "external_port_range": "8000:8009", "internal_port": null, "internal_port_range": "90"});
    let made = site.post("port_forwarding", ranges).await.expect(201);
    let wanted = json!({"external_port": null, "external_port_range": "8000:8009", "internal_port": 90, "internal_port_range": "90:90"});
    assert_has(&made["port_forwarding"], wanted);
    let ip = site.show("floatingip").await;
    assert_eq!(ip["port_forwardings"][0]["id"], made["port_forwarding"]["id"]);
    assert_eq!(ip["router_id"], site.records["router"]["id"]);
}
