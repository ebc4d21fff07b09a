//! Features that `service_plugins` leaves out.

use deuteron_server::{Config, RouterDependency, service_plugins};

use crate::features::ALL;
use crate::harness::*;
use crate::site::Site;

#[test]
fn every_feature_has_a_fixture() {
    let served = Vec::from_iter(service_plugins().map(|it| it.name));
    assert_eq!(Vec::from_iter(ALL.iter().map(|it| it.service_plugin)), served);
}

#[tokio::test]
async fn a_disabled_feature_shows_nothing_and_keeps_its_records() {
    let mut cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    for disabled in ALL.iter().map(|it| it.service_plugin) {
        let disable = |config: &mut Config| config.disabled_services = [disabled].into();
        cloud = Cloud::start_in(cloud.stop().await, disable, |_| {}).await;
        let document = cloud.get("openapi.json").await.expect(200);
        for feature in ALL.iter() {
            let is_enabled = feature.service_plugin != disabled;
            let status = if is_enabled { 200 } else { 404 };
            assert_eq!(cloud.get(feature.probe).await.status, status, "{}, {disabled}", feature.probe);
            for kind in &feature.kinds {
                assert_eq!(
                    cloud.get(&site.path(kind.name)).await.status,
                    status,
                    "{}, {disabled}",
                    kind.name
                );
                let last = format!("/{}", kind.collection.rsplit('/').next().unwrap());
                let is_described =
                    document["paths"].as_object().unwrap().keys().any(|it| it.ends_with(&last));
                assert_eq!(is_described, is_enabled, "{}, {disabled}", kind.name);
            }
            if let Some((kind, attribute)) = feature.added_attribute {
                let shown = cloud.show(kind, &site.records[kind]).await;
                assert_eq!(shown.get(attribute).is_some(), is_enabled, "{attribute}, {disabled}");
            }
        }
    }
}

#[tokio::test]
async fn features_that_need_routers_are_disabled_without_them() {
    let cloud = Cloud::configured(|config| config.l3.enabled = false).await;
    let mut missing = Vec::new();
    for feature in ALL.iter() {
        missing.extend((cloud.get(feature.probe).await.status == 404).then_some(feature.service_plugin));
    }
    let needing = service_plugins().filter(|it| it.router != RouterDependency::None);
    assert_eq!(missing, Vec::from_iter(needing.map(|it| it.name)));
    assert!(!missing.is_empty());
}
