//! The plugins' records in an import.

use serde_json::{Value, json};

use super::{PROJECT, Site, recipe};
use crate::harness::*;
use crate::import::{IMPORT, lists_of};

#[tokio::test]
async fn the_plugins_records_list_the_same_after_an_import_and_a_restart() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    let site = Site::build(&source).await;
    let limit = site.owner.create("policy", json!({"is_default": true})).await;
    site.put("network", json!({"qos_policy_id": id(&limit)})).await.expect(200);
    // Each makes its admin's default group.
    let mut lists = lists_of(&source).await;
    assert_eq!(target.list("firewall_group", "").await.len(), 1);

    let report = target.send("POST", IMPORT, &lists).await.expect(200);
    assert_has(&report, json!({"refusals": [], "is_stored": true}));
    let mut made_anew = Vec::new();
    for loss in report["losses"].as_array().unwrap() {
        assert!(loss["reason"].as_str().unwrap().contains("plumbing"), "{loss}");
        made_anew.extend(loss["ids"].as_array().unwrap());
    }
    let target = target.restart().await;
    let mut copied = lists_of(&target).await;
    // The router has been joined to its new transit network.
    for key in ["revision_number", "updated_at"] {
        copied["routers"][0][key] = lists["routers"][0][key].clone();
    }
    for (path, items) in lists.as_object_mut().unwrap() {
        let (items, copies) = (items.as_array_mut().unwrap(), copied[path].as_array_mut().unwrap());
        assert_eq!(copies.len(), items.len(), "{path}");
        items.retain(|item| !made_anew.contains(&&item["id"]));
        for item in items {
            assert_eq!(
                copies.iter().find(|copy| (&copy["id"], &copy["alias"]) == (&item["id"], &item["alias"])),
                Some(&*item),
                "{path}"
            );
        }
    }
    for (kind, _) in recipe() {
        target.member_of(PROJECT).with_header("x-roles", "manager").get(&site.path(kind)).await.expect(200);
    }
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
