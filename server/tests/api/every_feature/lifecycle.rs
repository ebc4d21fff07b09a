//! What every feature's records have: quotas, notifications, and a life across restarts.

use serde_json::json;

use crate::features;
use crate::fixture::Kind;
use crate::harness::*;
use crate::notifications::Notifying;
use crate::site::{PROJECT, Site, recipe};

#[tokio::test]
async fn each_kind_is_under_its_quota() {
    let cloud = Cloud::start().await;
    let (mut site, quotas) = (Site::bare(&cloud).await, format!("quotas/{PROJECT}"));
    for &Kind { name: kind, quota, .. } in features::kinds() {
        let Some(name) = quota else {
            site.add(kind).await;
            continue;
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
async fn each_kinds_lifecycle_is_notified_and_leaves_nothing_behind() {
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
    for (kind, changes) in features::ALL.iter().flat_map(|it| it.before_delete.clone()) {
        site.put(kind, changes).await.expect(200);
    }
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
async fn actions_are_notified() {
    let mut it = Notifying::start().await;
    let site = Site::build(&it.cloud).await;
    it.news().await;
    for (kind, action, body, status, event) in features::ALL.iter().flat_map(|it| it.notified_actions.clone())
    {
        site.send("PUT", &format!("{}/{action}", site.path(kind)), body).await.expect(status);
        let [message] = &it.news().await[..] else { panic!("{event} did not come alone") };
        assert_eq!(message["event_type"], event);
        assert!(message["payload"].to_string().contains(id(&site.records[kind])), "{message}");
    }
}
