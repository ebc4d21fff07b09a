use serde_json::{Value, json};

use crate::harness::*;
use crate::networks::provider;

const MALFORMED: (u16, &str) = (400, "HTTPBadRequest");
const INVALID: (u16, &str) = (400, "InvalidInput");

async fn all_refused<'a>(
    cloud: &Cloud,
    kind: &str,
    cases: impl IntoIterator<Item = (Value, (u16, &'a str))>,
) {
    let requests = async {
        for (attributes, (status, error)) in cases {
            println!("{attributes}");
            cloud.post(kind, attributes).await.refused(status, error);
        }
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn bodies_of_the_wrong_shape() {
    let cloud = Cloud::start().await;
    let deep = "[".repeat(100_000);
    let requests = async {
        for body in [
            "",
            "{",
            "[]",
            "7",
            "{}",
            r#"{"network": []}"#,
            r#"{"networks": []}"#,
            r#"{"networks": [1]}"#,
            &deep,
        ] {
            cloud.send("POST", "networks", body).await.refused(400, "HTTPBadRequest");
        }
        cloud
            .send("POST", "networks", " ".repeat((4 << 20) + 1))
            .await
            .refused(413, "HTTPRequestEntityTooLarge");
        cloud.post("agent", json!({})).await.refused(405, "HTTPMethodNotAllowed");
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn networks() {
    let cases = [
        (json!({"speed": 1}), MALFORMED),
        (json!({"id": NO_SUCH_ID}), MALFORMED),
        (json!({"name": 5}), MALFORMED),
        (json!({"name": "é".repeat(2000)}), MALFORMED),
        (json!({"project_id": "a", "tenant_id": "b"}), MALFORMED),
        (json!({"shared": []}), INVALID),
        (json!({"mtu": 1451}), INVALID),
        (json!({"mtu": -1}), INVALID),
        (json!({"mtu": 1.5}), INVALID),
        (json!({"tags": (0..51).map(|n| n.to_string()).collect::<Vec<_>>()}), INVALID),
        (json!({"provider:segmentation_id": 5}), INVALID),
        (provider("token-ring", None, None), INVALID),
        (provider("local", None, Some(1)), INVALID),
        (provider("flat", None, None), INVALID),
        (provider("vlan", None, Some(1)), INVALID),
        (provider("vlan", Some("elsewhere"), None), INVALID),
        (provider("vlan", Some("physnet1"), Some(4095)), INVALID),
        (provider("vxlan", Some("physnet1"), None), INVALID),
        (provider("vxlan", None, Some(1 << 24)), INVALID),
        (provider("gre", None, Some(0xf0_0000)), INVALID),
    ];
    all_refused(&Cloud::start().await, "network", cases).await;
}

#[tokio::test]
async fn subnets() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"mtu": 1200})).await;
    cloud.subnet(&network, "172.16.0.0/16").await;
    let prefix = |cidr| subnet_on(&network, cidr, json!({}));
    let v4 = |attributes| subnet_on(&network, "10.0.0.0/24", attributes);
    let pool = |start, end| v4(json!({"allocation_pools": [{"start": start, "end": end}]}));
    let route = |n| json!({"destination": format!("10.{n}.0.0/16"), "nexthop": "10.0.0.9"});
    let cases = [
        (prefix("10.0.0.0/33"), MALFORMED),
        (prefix("10.0.0.0"), MALFORMED),
        (prefix("0.0.0.0/0"), INVALID),
        (prefix("::/64"), INVALID),
        (prefix("224.0.0.0/24"), INVALID),
        (prefix("255.255.255.255/32"), INVALID),
        (prefix("172.16.5.0/24"), INVALID),
        (prefix("172.0.0.0/8"), INVALID),
        (prefix("fd00::/64"), (409, "NetworkMTUSubnetConflict")),
        (on(&network, json!({"ip_version": 4})), (400, "BadRequest")),
        (on(&network, json!({"ip_version": 5, "cidr": "10.0.0.0/24"})), MALFORMED),
        (v4(json!({"gateway_ip": "fd00::1"})), INVALID),
        (v4(json!({"gateway_ip": "10.0.0.0"})), INVALID),
        (v4(json!({"ipv6_ra_mode": "slaac"})), INVALID),
        (v4(json!({"dns_nameservers": ["10.0.0.1\n"]})), MALFORMED),
        (v4(json!({"host_routes": (0..21).map(route).collect::<Vec<_>>()})), (400, "HostRoutesExhausted")),
        (v4(json!({"host_routes": [route(1), route(1)]})), MALFORMED),
        (v4(json!({"subnetpool_id": NO_SUCH_ID})), (404, "SubnetPoolNotFound")),
        (pool("10.0.0.9", "10.0.0.3"), (400, "InvalidAllocationPool")),
        (pool("10.0.0.9", "10.0.0.255"), (400, "OutOfBoundsAllocationPool")),
        (pool("10.0.0.1", "10.0.0.1"), (409, "GatewayConflictWithAllocationPools")),
        (subnet_on(&network, "fd00::/80", json!({"ipv6_address_mode": "slaac"})), INVALID),
    ];
    all_refused(&cloud, "subnet", cases).await;
}

#[tokio::test]
async fn subnet_pools() {
    let cases = [
        (json!({}), MALFORMED),
        (json!({"prefixes": []}), (400, "EmptySubnetPoolPrefixList")),
        (json!({"prefixes": ["10.0.0.0/8", "fd00::/8"]}), (400, "PrefixVersionMismatch")),
        (json!({"prefixes": ["10.0.0.0/8"], "max_prefixlen": 33}), (400, "IllegalSubnetPoolPrefixBounds")),
        (json!({"prefixes": ["10.0.0.0/8"], "default_prefixlen": 7}), (400, "IllegalSubnetPoolPrefixBounds")),
        (json!({"prefixes": ["10.0.0.0/8"], "default_quota": -1}), MALFORMED),
    ];
    all_refused(&Cloud::start().await, "subnetpool", cases).await;
}

/// Field case A6.
#[tokio::test]
async fn ports() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
    let foreign = cloud.subnet(&cloud.network().await, "10.1.0.0/24").await;
    let option = |name: &str, value: &str| json!({"opt_name": name, "opt_value": value});
    let large: Vec<_> = (224..230).map(|code| option(&code.to_string(), &"x".repeat(200))).collect();
    let nested = (0..100).fold(json!(1), |inner, _| json!({"a": inner}));
    let twice = json!([{"ip_address": "10.0.0.5"}, {"ip_address": "10.0.0.5"}]);
    let cases = [
        ("mac_address", json!("01:00:5e:00:00:01"), MALFORMED),
        ("mac_address", json!("fa:16"), MALFORMED),
        ("fixed_ips", json!([{}]), INVALID),
        ("fixed_ips", json!([{"address": "10.0.0.5"}]), MALFORMED),
        ("fixed_ips", json!([{"subnet_id": NO_SUCH_ID}]), (404, "SubnetNotFound")),
        ("fixed_ips", json!([{"subnet_id": foreign["id"]}]), INVALID),
        ("fixed_ips", json!([{"ip_address": "10.0.0.255"}]), (400, "InvalidIpForNetwork")),
        ("fixed_ips", json!([{"ip_address": "::1", "subnet_id": subnet["id"]}]), (400, "InvalidIpForSubnet")),
        ("fixed_ips", twice, (409, "IpAddressAlreadyAllocated")),
        ("binding:vnic_type", json!("wireless"), MALFORMED),
        ("binding:profile", json!({"a": "x".repeat(5000)}), INVALID),
        ("binding:profile", nested, INVALID),
        ("extra_dhcp_opts", json!([option(" ", "red")]), INVALID),
        ("extra_dhcp_opts", json!([option("bootfile-name", "a\nb")]), INVALID),
        ("extra_dhcp_opts", json!(large), INVALID),
    ];
    all_refused(
        &cloud,
        "port",
        cases.map(|(name, value, error)| (on(&network, json!({name: value})), error)),
    )
    .await;
    all_refused(
        &cloud,
        "port",
        [(json!({}), MALFORMED), (json!({"network_id": NO_SUCH_ID}), (404, "NetworkNotFound"))],
    )
    .await;
}

#[tokio::test]
async fn a_refused_update_keeps_even_its_good_parts_out() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let subnet = cloud.subnet(&network, "fd00::/64").await;
    let requests = async {
        cloud
            .put("network", &network, json!({"name": "new", "mtu": 1279}))
            .await
            .refused(409, "NetworkMTUSubnetConflict");
        let gateway = json!({"name": "new", "gateway_ip": "fd00::5"});
        cloud.put("subnet", &subnet, gateway).await.refused(409, "GatewayConflictWithAllocationPools");
        cloud
            .put("subnet", &subnet, json!({"name": "new", "ip_version": 4}))
            .await
            .refused(400, "HTTPBadRequest");
        let unreadable = cloud.with_header("if-match", "revision_number=x");
        unreadable.put("subnet", &subnet, json!({"name": "new"})).await.refused(400, "BadRequest");
    };
    cloud.unchanged_by(requests).await;
}

#[tokio::test]
async fn a_bulk_request_is_all_or_nothing() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/29").await;
    let ports = |count| json!({"ports": vec![on(&network, json!({})); count]});
    let too_many =
        async { cloud.send("POST", "ports", ports(6)).await.refused(409, "IpAddressGenerationFailure") };
    cloud.unchanged_by(too_many).await;
    let made = cloud.send("POST", "ports", ports(5)).await.expect(201);
    let given: Vec<_> = made["ports"].as_array().unwrap().iter().flat_map(addresses).collect();
    assert_eq!(given, ["10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6"]);
}
