//! Plugins that `service_plugins` leaves out.

use deuteron_server::plugins::SERVICES;
use serde_json::json;

use super::{Site, recipe};
use crate::harness::*;

/// A kind of the core's, and one of its attributes.
type Added = Option<(&'static str, &'static str)>;

/// Each with how its collections' paths start, an extension or else a route, and an attribute that it adds.
const PLUGINS: [(&str, &str, &str, Added); 7] = [
    ("qos", "qos/", "extensions/qos", Some(("network", "qos_policy_id"))),
    ("trunk", "trunks", "extensions/trunk", None),
    (
        "port_forwarding",
        "floatingips/",
        "extensions/floating-ip-port-forwarding",
        Some(("floatingip", "port_forwardings")),
    ),
    ("firewall_v2", "fwaas/", "extensions/fwaas_v2", None),
    ("log", "log/", "extensions/logging", None),
    ("lbaasv2", "lbaas/", "lbaas/providers", None),
    ("vpnaas", "vpn/", "extensions/vpnaas", None),
];

#[tokio::test]
async fn a_plugin_that_is_off_shows_nothing_and_keeps_its_records() {
    assert_eq!(PLUGINS.map(|it| it.0), SERVICES.map(|it| it.name));
    let mut cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    for (off, start, ..) in PLUGINS {
        let switch_off = |config: &mut deuteron_server::Config| config.disabled_services = [off].into();
        cloud = Cloud::start_in(cloud.stop().await, switch_off, |_| {}).await;
        let document = cloud.get("openapi.json").await.expect(200);
        for (kind, _) in recipe() {
            let is_on = !collection(kind).starts_with(start);
            assert_eq!(
                cloud.get(&site.path(kind)).await.status,
                if is_on { 200 } else { 404 },
                "{kind}, {off}"
            );
            let last = format!("/{}", collection(kind).rsplit('/').next().unwrap());
            let is_described = document["paths"].as_object().unwrap().keys().any(|it| it.ends_with(&last));
            assert_eq!(is_described, is_on, "{kind}, {off}");
        }
        for (name, _, sign, attribute) in PLUGINS {
            assert_eq!(cloud.get(sign).await.status, if name == off { 404 } else { 200 }, "{sign}, {off}");
            if let Some((kind, attribute)) = attribute {
                let shown = cloud.show(kind, &site.records[kind]).await;
                assert_eq!(shown.get(attribute).is_none(), name == off, "{attribute}, {off}");
            }
        }
        // What the hidden records rest on stays.
        cloud.delete("port", &site.records["parent"]).await.refused(409, "PortInUseAsTrunkParent");
        cloud.delete("router", &site.records["router"]).await.refused(409, "RouterInUseByVPNService");
        let answer = cloud.post("network", json!({"qos_policy_id": null})).await;
        assert_eq!(answer.status, if off == "qos" { 400 } else { 201 });
    }
}

#[tokio::test]
async fn without_routers_there_is_no_vpn_and_no_port_forwarding() {
    let cloud = Cloud::configured(|config| config.l3.enabled = false).await;
    for (name, _, sign, _) in PLUGINS {
        let status = if ["vpnaas", "port_forwarding"].contains(&name) { 404 } else { 200 };
        assert_eq!(cloud.get(sign).await.status, status, "{sign}");
    }
}
