//! Which requests are accepted and which are refused.

use serde_json::{Value, json};

use crate::every_feature::assert_survives_import;
use crate::harness::*;
use crate::import::{IMPORT, lists_of};
use crate::site::{Site, assert_refused};

#[tokio::test]
async fn what_cannot_take_effect_is_not_created() {
    let cases = [
        ("firewall_rule", json!({"protocol": "icmp"}), "tcp or udp can name ports"),
        ("firewall_rule", json!({"protocol": "sctp"}), "tcp, udp, icmp"),
        ("firewall_rule", json!({"source_ip_address": "fd00::/64"}), "ip_version"),
        ("firewall_rule", json!({"source_firewall_group_id": "<firewall_group>"}), "by address"),
    ];
    assert_refused("POST", 400, &cases).await;
}

#[tokio::test]
async fn a_duplicate_is_a_conflict() {
    let cases = [("firewall_group", json!({}), "in another firewall group")];
    assert_refused("POST", 409, &cases).await;
}

#[tokio::test]
async fn only_an_admin_deletes_a_default_firewall_group() {
    let cloud = Cloud::start().await;
    let owner = cloud.member_of("blue");
    let group = &owner.list("firewall_group", "").await[0];
    owner.delete("firewall_group", group).await.refused(409, "FirewallGroupCannotRemoveDefault");
    cloud.delete("firewall_group", group).await.expect(204);
}

#[tokio::test]
async fn an_import_neither_widens_a_rule_nor_replaces_a_default_group_in_use() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    let mut lists = lists_of(&source).await;
    let group = target.list("firewall_group", "").await.remove(0);
    let port = target.port(&target.network().await, json!({"security_groups": []})).await;
    target.update("firewall_group", &group, json!({"ports": [id(&port)]})).await;
    let reason = async |lists: &Value| {
        let mut report = target.send("POST", IMPORT, lists).await.expect(200);
        assert_has(&report, json!({"is_stored": false, "refused": 1}));
        report["refusals"][0]["reason"].take().to_string()
    };
    assert!(reason(&lists).await.contains("already uses the default group"));
    lists["fwaas/firewall_rules"][0]["source_firewall_group_id"] = NO_SUCH_ID.into();
    assert!(reason(&lists).await.contains("source_firewall_group_id"));
}

#[tokio::test]
async fn an_import_replaces_an_unused_default_group() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    assert_eq!(target.list("firewall_group", "").await.len(), 1);
    assert_survives_import(&Site::build(&source).await, &source, target).await;
}
