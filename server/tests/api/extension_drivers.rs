//! Extensions that `[ml2] extension_drivers` leaves out.

use deuteron_server::{Config, ExtensionDriver};
use serde_json::json;

use crate::harness::*;

fn only(driver: ExtensionDriver) -> impl FnOnce(&mut Config) {
    move |config| config.ml2.extension_drivers = [driver].into()
}

/// Nova sends a server's name as `dns_name` wherever the extension is listed, and not every name is one.
#[tokio::test]
async fn without_dns_there_are_no_names_and_those_stored_are_kept() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let port = cloud.port(&network, json!({"dns_name": "web"})).await;

    let cloud = Cloud::start_in(cloud.stop().await, only(ExtensionDriver::PortSecurity), |_| {}).await;
    cloud.get("extensions/dns-integration").await.expect(404);
    cloud.get("extensions/tag-ports-during-bulk-creation").await.expect(404);
    cloud.get("extensions/port-security").await.expect(200);
    let shown = cloud.update("port", &port, json!({"name": "renamed"})).await;
    assert_eq!((shown.get("dns_name"), shown.get("dns_assignment")), (None, None));
    assert_eq!(cloud.show("network", &network).await.get("dns_domain"), None);
    cloud.put("port", &port, json!({"dns_name": "db"})).await.refused(400, "HTTPBadRequest");

    assert_eq!(cloud.restart().await.show("port", &port).await["dns_name"], "web");
}

#[tokio::test]
async fn without_port_security_every_new_port_is_secured() {
    let cloud = Cloud::configured(only(ExtensionDriver::Dns)).await;
    cloud.get("extensions/port-security").await.expect(404);
    cloud.get("extensions/dns-integration").await.expect(200);
    let off = json!({"port_security_enabled": false});
    cloud.post("network", off.clone()).await.refused(400, "HTTPBadRequest");
    let network = cloud.network().await;
    let port = cloud.port(&network, json!({})).await;
    assert_eq!((network.get("port_security_enabled"), port.get("port_security_enabled")), (None, None));
    assert_eq!(port["security_groups"].as_array().unwrap().len(), 1);
    cloud.put("port", &port, off).await.refused(400, "HTTPBadRequest");

    assert_eq!(cloud.restart().await.show("port", &port).await["port_security_enabled"], true);
}

#[tokio::test]
async fn without_port_security_a_network_that_was_open_gets_secured_ports() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"port_security_enabled": false})).await;
    let cloud = Cloud::start_in(cloud.stop().await, only(ExtensionDriver::Dns), |_| {}).await;
    assert_eq!(cloud.port(&network, json!({})).await["security_groups"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn without_security_groups_new_ports_are_open_and_old_ones_stay_secured() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let old = cloud.port(&network, json!({})).await;

    let cloud =
        Cloud::start_in(cloud.stop().await, |config| config.has_security_groups = false, |_| {}).await;
    for alias in ["security-group", "rbac-security-groups", "allowed-address-pairs", "port-security"] {
        cloud.get(&format!("extensions/{alias}")).await.expect(404);
    }
    cloud.get("security-groups").await.expect(404);
    for path in ["openapi.json", "quotas/p", "quotas/p/details"] {
        cloud.get(path).await.expect(200);
    }
    let new = cloud.port(&network, json!({})).await;
    assert_eq!(new.get("security_groups"), None);
    cloud.put("port", &new, json!({"port_security_enabled": true})).await.refused(400, "HTTPBadRequest");
    cloud.update("port", &old, json!({"name": "renamed"})).await;

    let cloud = cloud.restart().await;
    assert_has(
        &cloud.show("port", &new).await,
        json!({"port_security_enabled": false, "security_groups": []}),
    );
    assert_has(
        &cloud.show("port", &old).await,
        json!({"port_security_enabled": true, "security_groups": old["security_groups"]}),
    );
}
