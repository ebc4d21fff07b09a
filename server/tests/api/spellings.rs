//! The other ways in which Neutron lets a client write a path or a value.

use serde_json::json;

use crate::features;
use crate::harness::*;
use crate::site::Site;

#[tokio::test]
async fn a_collection_takes_dashes_or_underscores_and_needs_no_prefix() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let document = cloud.get("openapi.json").await.expect(200);
    let paths = document["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object());
    let mut lists = Vec::from_iter(paths.map(|(path, _)| &path[1..]).filter(|path| !path.contains('{')));
    lists.retain(|path| !["", "openapi.json"].contains(path));
    assert!(lists.len() > 30, "{lists:?}");
    lists.extend(features::kinds().map(|it| it.collection).filter(|path| path.contains('<')));
    for path in lists {
        let usual = cloud.get(&site.fill(path)).await.expect(200);
        let bare = features::ALL.iter().find_map(|it| path.strip_prefix(it.optional_prefix?));
        for path in [path].into_iter().chain(bare) {
            for path in [path.replace('-', "_"), path.replace('_', "-")] {
                assert_eq!(cloud.get(&site.fill(&path)).await.expect(200), usual, "{path}");
            }
        }
    }
    let group = cloud.send("POST", "security_groups", json!({"security_group": {}})).await.expect(201);
    let path = format!("security_groups/{}", id(&group["security_group"]));
    cloud.send("PUT", &format!("{path}/tags/a_b-c"), "").await.expect(201);
    assert_eq!(cloud.get(&path).await.expect(200)["security_group"]["tags"], json!(["a_b-c"]));
    cloud.send("DELETE", &path, "").await.expect(204);
    cloud.get("loadbalancers").await.refused(404, "HTTPNotFound");
}
