//! The features' records in an import.

use serde_json::json;

use crate::harness::*;
use crate::import::{IMPORT, lists_of};
use crate::site::{PROJECT, Site, recipe};

#[tokio::test]
async fn the_features_records_list_the_same_after_an_import_and_a_restart() {
    let (source, target) = (Cloud::start().await, Cloud::start().await);
    assert_survives_import(&Site::build(&source).await, &source, target).await;
}

pub async fn assert_survives_import(site: &Site, source: &Cloud, target: Cloud) {
    let mut lists = lists_of(source).await;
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
