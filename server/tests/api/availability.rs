//! Which subnets give addresses, and how many they have left.

use serde_json::json;

use crate::harness::*;
use crate::routers::external;

#[tokio::test]
async fn admins_see_how_full_each_network_is() {
    let cloud = Cloud::start().await;
    let (network, _empty) = (cloud.network().await, cloud.network().await);
    cloud.subnet(&network, "10.0.0.0/24").await;
    cloud.subnet(&network, "fd00::/48").await;
    cloud.port(&network, json!({})).await;
    let list = async |query: &str| {
        let mut body = cloud.get(&format!("network-ip-availabilities?{query}")).await.expect(200);
        body["network_ip_availabilities"].take()
    };
    assert_eq!(
        list("fields=project_id").await,
        json!([{"project_id": "default"}, {"project_id": "default"}])
    );
    assert_eq!(
        list("ip_version=4&fields=total_ips&fields=used_ips").await,
        json!([{"total_ips": 253, "used_ips": 1}])
    );
    assert_eq!(list("project_id=other").await, json!([]));

    let path = format!("network-ip-availabilities/{}", id(&network));
    let shown = &cloud.get(&path).await.expect(200)["network_ip_availability"];
    assert_eq!((&shown["used_ips"], &shown["total_ips"]), (&json!(2), &json!(2f64.powi(80))));
    cloud.get(&format!("network-ip-availabilities/{NO_SUCH_ID}")).await.refused(404, "NetworkNotFound");
    cloud.get("network-ip-availabilities?colour=red").await.refused(400, "HTTPBadRequest");
    for path in [&path, "network-ip-availabilities"] {
        cloud.member_of("default").get(path).await.refused(403, "PolicyNotAuthorized");
    }
}

#[tokio::test]
async fn anyone_lists_floating_ip_pools() {
    let cloud = Cloud::start().await;
    let (outside, red) = (external(&cloud).await, cloud.member_of("red"));
    cloud.subnet(&outside, "2001:db8::/64").await;
    cloud.subnet(&cloud.network().await, "10.0.0.0/24").await;
    let pools = red.get("floatingip-pools?fields=cidr&fields=project_id").await.expect(200);
    assert_eq!(pools, json!({"floatingip_pools": [{"cidr": "203.0.113.0/24", "project_id": "red"}]}));
}

#[tokio::test]
async fn each_service_that_is_on_has_neutrons_providers() {
    let cloud = Cloud::start().await;
    let routers = cloud.list("service_provider", "service_type=L3_ROUTER_NAT&default=false").await;
    assert_eq!(names(&routers), ["dvrha", "dvr", "ha", "single_node"]);
    let vpn = json!({"service_type": "VPN", "name": "strongswan", "default": true});
    assert_eq!(cloud.list("service_provider", "service_type=VPN&unknown=1").await, [vpn]);
    assert_eq!(names(&cloud.list("service_provider", "default=True").await), ["fwaas_db", "strongswan"]);
    let plain =
        Cloud::configured(|config| config.disabled_services = ["vpnaas"].map(Into::into).into()).await;
    assert_eq!(names(&plain.list("service_provider", "default=True").await), ["fwaas_db"]);
}

#[tokio::test]
async fn service_types_steer_ports_that_name_no_subnet() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let kept_for = |cidr, owner| subnet_on(&network, cidr, json!({"service_types": [owner]}));
    for owner in ["nova", "compute:a, network:b"] {
        cloud.post("subnet", kept_for("10.1.0.0/30", owner)).await.refused(400, "InvalidSubnetServiceType");
    }
    let kept = cloud.create("subnet", kept_for("10.1.0.0/29", "compute:nova")).await;
    cloud
        .post("port", on(&network, json!({})))
        .await
        .refused(409, "IpAddressGenerationFailureNoMatchingSubnet");
    cloud.subnet(&network, "10.0.0.0/24").await;
    let mut slaac = kept_for("fd00::/64", "compute:other");
    slaac["ipv6_address_mode"] = "slaac".into();
    cloud.create("subnet", slaac).await;
    let guest = json!({"device_owner": "compute:nova"});
    for (attributes, address) in [
        (guest.clone(), "10.1.0.2"),
        (json!({}), "10.0.0.2"),
        (json!({"fixed_ips": [{"subnet_id": id(&kept)}]}), "10.1.0.3"),
    ] {
        assert_eq!(addresses(&cloud.port(&network, attributes).await), [address]);
    }
    cloud
        .update("subnet", &kept, json!({"allocation_pools": [{"start": "10.1.0.2", "end": "10.1.0.3"}]}))
        .await;
    assert_eq!(addresses(&cloud.port(&network, guest).await), ["10.0.0.3"]);
    assert_eq!(cloud.list("port", "fixed_ips=ip_address_substr=.1.0.").await.len(), 2);
}
