use deuteron_topology::Mac;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn macs_come_from_the_base_and_are_unique_within_a_network() {
    let cloud = Cloud::configured(|config| config.base_mac = Mac([2, 0, 0, 0x4f, 0, 0])).await;
    let (network, other) = (cloud.network().await, cloud.network().await);
    let port = cloud.port(&network, json!({})).await;
    assert!(port["mac_address"].as_str().unwrap().starts_with("02:00:00:4f:"), "{port}");
    let same = json!({"mac_address": port["mac_address"]});
    cloud.post("port", on(&network, same.clone())).await.refused(409, "MacAddressInUse");
    cloud.port(&other, same.clone()).await;
    assert_ne!(
        cloud.update("port", &port, json!({"mac_address": null})).await["mac_address"],
        port["mac_address"]
    );
    cloud.port(&network, same).await;
}

#[tokio::test]
async fn dhcp_options_are_merged_by_name_and_version() {
    let cloud = Cloud::start().await;
    let option = |name: &str, value: Option<&str>, version| json!({"opt_name": name, "opt_value": value, "ip_version": version});
    let (v4, v6) = (option("dns-server", Some("10.0.0.1"), 4), option("dns-server", Some("fd00::1"), 6));
    let options = json!({"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1400"}, v4, v6]});
    let port = cloud.port(&cloud.network().await, options).await;
    let mtu = option("mtu", Some("1300"), 4);
    let port =
        cloud.update("port", &port, json!({"extra_dhcp_opts": [option("dns-server", None, 4), mtu]})).await;
    assert_eq!(port["extra_dhcp_opts"], json!([mtu, v6]));
}

/// Ironic gives the options of both IP versions the same server, which only one of them can name.
#[tokio::test]
async fn dhcp_options_that_mean_nothing_are_stored_too() {
    let cloud = Cloud::start().await;
    let options = [
        ("61", "ff:00:00:00:00:00:02:00:00:02:c9:00:01", 4),
        ("client-id", "name", 4),
        ("tag:!ipxe,67", "undionly.kpxe", 4),
        ("tag:ipxe6,59", "http://[fd00::9]:8080/boot.ipxe", 6),
        ("150", "fd00::9", 4),
        ("255", "conductor.test", 4),
        ("!175,67", "undionly.kpxe", 4),
        ("tftp-server", "fd00::9", 6),
    ];
    let options = options
        .map(|(name, value, version)| json!({"opt_name": name, "opt_value": value, "ip_version": version}));
    let port = cloud.port(&cloud.network().await, json!({"extra_dhcp_opts": options})).await;
    assert_eq!(port["extra_dhcp_opts"], json!(options));
}
