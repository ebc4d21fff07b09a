use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_port_gets_one_address_of_each_version() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/30").await;
    cloud.subnet(&network, "10.0.1.0/30").await;
    let v6 = cloud.subnet(&network, "fd00::/64").await;
    assert_eq!(v6["gateway_ip"], "fd00::");

    let first = cloud.port(&network, json!({})).await;
    assert_eq!(addresses(&first), ["10.0.0.2", "fd00::1"]);
    assert_eq!(addresses(&cloud.port(&network, json!({})).await), ["10.0.1.2", "fd00::2"]);
    cloud.post("port", on(&network, json!({}))).await.refused(409, "IpAddressGenerationFailure");
    cloud.delete("port", &first).await.expect(204);
    assert_eq!(addresses(&cloud.port(&network, json!({})).await), addresses(&first));
}

#[tokio::test]
async fn an_update_keeps_adds_and_frees_addresses() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    let pools =
        json!([{"start": "10.0.0.20", "end": "10.0.0.21"}, {"start": "10.0.0.10", "end": "10.0.0.11"}]);
    let subnet =
        cloud.create("subnet", subnet_on(&network, "10.0.0.0/24", json!({"allocation_pools": pools}))).await;
    let (any, named) = (json!({"subnet_id": subnet["id"]}), |address| json!({"ip_address": address}));

    let port = cloud.port(&network, json!({"fixed_ips": [any, named("10.0.0.10"), any]})).await;
    assert_eq!(addresses(&port), ["10.0.0.10", "10.0.0.11", "10.0.0.20"]);
    let port = cloud
        .update("port", &port, json!({"fixed_ips": [any, named("10.0.0.20"), named("10.0.0.99")]}))
        .await;
    assert_eq!(addresses(&port), ["10.0.0.20", "10.0.0.99", "10.0.0.10"]);
    let other = cloud.port(&network, json!({})).await;
    assert_eq!(addresses(&other), ["10.0.0.11"]);
    let taken = json!({"fixed_ips": [named("10.0.0.99")]});
    cloud.put("port", &other, taken.clone()).await.refused(409, "IpAddressAlreadyAllocated");
    cloud.update("port", &port, json!({"fixed_ips": []})).await;
    cloud.update("port", &other, taken).await;
}

#[tokio::test]
async fn slaac_addresses_follow_the_mac_and_the_subnet() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/24").await;
    let early = cloud.port(&network, json!({"mac_address": "fa:16:3e:00:00:01"})).await;
    let bare = cloud.port(&network, json!({"fixed_ips": []})).await;
    let subnet =
        cloud.create("subnet", subnet_on(&network, "fd00::/64", json!({"ipv6_address_mode": "slaac"}))).await;
    assert_eq!(addresses(&cloud.show("port", &early).await), ["10.0.0.2", "fd00::f816:3eff:fe00:1"]);
    assert_eq!(cloud.show("port", &bare).await, bare);

    let early = cloud.update("port", &early, json!({"mac_address": "fa:16:3e:00:00:02"})).await;
    assert_eq!(addresses(&early), ["10.0.0.2", "fd00::f816:3eff:fe00:2"]);
    assert_eq!(cloud.update("port", &early, json!({"fixed_ips": early["fixed_ips"]})).await, early);
    let early = cloud.update("port", &early, json!({"fixed_ips": [{"ip_address": "10.0.0.7"}]})).await;
    assert_eq!(addresses(&early), ["10.0.0.7", "fd00::f816:3eff:fe00:2"]);
    let chosen = on(&network, json!({"fixed_ips": [{"ip_address": "fd00::5"}]}));
    cloud.post("port", chosen).await.refused(400, "AllocationOnAutoAddressSubnet");

    let router = json!({"device_owner": "network:router_interface", "fixed_ips": [{"ip_address": "fd00::"}]});
    let router = cloud.port(&network, router).await;
    assert_eq!(addresses(&router), ["fd00::"]);
    cloud.delete("subnet", &subnet).await.refused(409, "SubnetInUse");
    cloud.delete("port", &router).await.expect(204);
    cloud.delete("subnet", &subnet).await.expect(204);
    assert_eq!(addresses(&cloud.show("port", &early).await), ["10.0.0.7"]);
}

#[tokio::test]
async fn subnets_are_cut_from_a_pool_without_overlap() {
    let cloud = Cloud::start().await;
    let pool =
        json!({"prefixes": ["10.0.1.0/24", "10.0.0.0/24"], "default_prefixlen": 26, "is_default": true});
    let pool = cloud.create("subnetpool", pool).await;
    assert_has(&pool, json!({"prefixes": ["10.0.0.0/23"], "default_prefixlen": "26"}));
    cloud
        .post("subnetpool", json!({"prefixes": ["10.9.0.0/16"], "is_default": true}))
        .await
        .refused(400, "InvalidInput");
    let cut = async |mut wanted: Value| {
        (wanted["ip_version"], wanted["use_default_subnetpool"]) = (4.into(), true.into());
        cloud.post("subnet", on(&cloud.network().await, wanted)).await
    };
    for (wanted, cidr) in [
        (json!({"cidr": "10.0.0.64/28"}), "10.0.0.64/28"),
        (json!({"prefixlen": 25}), "10.0.0.128/25"),
        (json!({}), "10.0.0.0/26"),
        (json!({"prefixlen": 27}), "10.0.0.96/27"),
        (json!({"prefixlen": 24}), "10.0.1.0/24"),
    ] {
        assert_has(
            &cut(wanted).await.expect(201)["subnet"],
            json!({"cidr": cidr, "subnetpool_id": pool["id"]}),
        );
    }
    for wanted in
        [json!({}), json!({"cidr": "10.0.0.0/28"}), json!({"cidr": "10.5.0.0/28"}), json!({"prefixlen": 20})]
    {
        cut(wanted).await.refused(409, "SubnetAllocationError");
    }
    cloud.update("subnetpool", &pool, json!({"prefixes": ["10.0.0.0/16"], "default_quota": 496 + 64})).await;
    assert_eq!(cut(json!({})).await.expect(201)["subnet"]["cidr"], "10.0.2.0/26");
    cut(json!({"prefixlen": 30})).await.refused(409, "SubnetPoolQuotaExceeded");
    cloud.delete("subnetpool", &pool).await.refused(400, "SubnetPoolDeleteError");
}

#[tokio::test]
async fn the_top_of_the_ipv6_space_can_be_used_up() {
    let cloud = Cloud::start().await;
    let (network, top) = (cloud.network().await, "ffff:ffff:ffff:ffff:ffff:ffff:ffff");
    let pool = cloud
        .create("subnetpool", json!({"prefixes": [format!("{top}:fffe/127")], "min_prefixlen": 127}))
        .await;
    let wanted =
        json!({"ip_version": 6, "subnetpool_id": pool["id"], "enable_dhcp": false, "gateway_ip": null});
    let wanted = on(&network, wanted);
    let subnet = cloud.create("subnet", wanted.clone()).await;
    cloud.post("subnet", wanted).await.refused(409, "SubnetAllocationError");
    let two = on(&network, json!({"fixed_ips": vec![json!({"subnet_id": subnet["id"]}); 2]}));
    cloud.post("port", two).await.refused(409, "IpAddressGenerationFailure");
    assert_eq!(addresses(&cloud.port(&network, json!({})).await), [format!("{top}:ffff")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_of_twenty_get_the_last_addresses() {
    let cloud = Cloud::start().await;
    let network = cloud.network().await;
    cloud.subnet(&network, "10.0.0.0/29").await;
    let answers = join_all((0..20).map(|_| cloud.post("port", on(&network, json!({}))))).await;
    let (won, lost): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 201);
    let given: BTreeSet<_> = won.iter().flat_map(|answer| addresses(&answer.body["port"])).collect();
    assert_eq!((won.len(), given.len()), (5, 5));
    lost.into_iter().for_each(|answer| answer.refused(409, "IpAddressGenerationFailure"));
}

/// Field case A5.
#[tokio::test(flavor = "multi_thread")]
async fn a_subnet_deleted_while_ports_are_made_orphans_nothing() {
    let cloud = Cloud::start().await;
    for round in 0..10 {
        let network = cloud.network().await;
        let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
        let wanted = on(&network, json!({"fixed_ips": [{"subnet_id": subnet["id"]}]}));
        let (making, deleting) =
            (join_all((0..4).map(|_| cloud.post("port", wanted.clone()))), cloud.delete("subnet", &subnet));
        let (made, deleted) = if round % 2 == 0 {
            join(making, deleting).await
        } else {
            let (deleted, made) = join(deleting, making).await;
            (made, deleted)
        };
        if deleted.status == 204 {
            made.into_iter().for_each(|answer| answer.refused(404, "SubnetNotFound"));
        } else {
            deleted.refused(409, "SubnetInUse");
            assert!(made.iter().all(|answer| answer.status == 201));
        }
    }
}

#[tokio::test]
async fn subnets_of_a_network_and_addresses_of_a_port_are_bounded() {
    let cloud = Cloud::start().await;
    let network = cloud.create("network", json!({"shared": true})).await;
    let subnet = cloud.subnet(&network, "10.0.0.0/16").await;
    let many = |count| on(&network, json!({"fixed_ips": vec![json!({"subnet_id": id(&subnet)}); count]}));
    for (client, limit) in [(&*cloud, 128), (&cloud.member_of("red"), 5)] {
        client.post("port", many(limit + 1)).await.refused(400, "InvalidInput");
        assert_eq!(addresses(&client.create("port", many(limit)).await).len(), limit);
    }

    let slaac = |n| subnet_on(&network, &format!("fd00:{n}::/64"), json!({"ipv6_address_mode": "slaac"}));
    cloud.send("POST", "subnets", json!({"subnets": Vec::from_iter((0..16).map(slaac))})).await.expect(201);
    cloud.post("subnet", slaac(16)).await.refused(409, "OverQuota");
    let plain = |n| subnet_on(&network, &format!("10.1.{n}.0/24"), json!({}));
    cloud.send("POST", "subnets", json!({"subnets": Vec::from_iter((17..256).map(plain))})).await.expect(201);
    cloud.post("subnet", plain(0)).await.refused(409, "OverQuota");
}

#[tokio::test]
async fn a_pool_gains_prefixes_and_loses_only_unused_ones() {
    let cloud = Cloud::start().await;
    let pool = cloud.create("subnetpool", json!({"prefixes": ["10.0.0.0/24"]})).await;
    let cut = json!({"subnetpool_id": id(&pool), "ip_version": 4, "prefixlen": 26});
    cloud.create("subnet", on(&cloud.network().await, cut)).await;
    let act = async |action: &str, prefix: &str| {
        let path = format!("{}/{action}", path("subnetpool", &pool));
        cloud.send("PUT", &path, json!({"prefixes": [prefix]})).await
    };
    assert_eq!(act("add_prefixes", "10.0.1.0/24").await.expect(200), json!({"prefixes": ["10.0.0.0/23"]}));
    act("add_prefixes", "fd00::/48").await.refused(400, "PrefixVersionMismatch");
    act("remove_prefixes", "10.0.0.0/28").await.refused(400, "IllegalSubnetPoolPrefixUpdate");
    let rest = json!({"prefixes": ["10.0.0.0/25", "10.0.1.0/24"]});
    assert_eq!(act("remove_prefixes", "10.0.0.128/25").await.expect(200), rest);
    assert_has(&cloud.show("subnetpool", &pool).await, rest);
}

#[tokio::test]
async fn a_subnet_needs_its_ip_versions_least_mtu() {
    let cloud = Cloud::start().await;
    for (mtu, cidr) in [(67, "10.0.0.0/24"), (1279, "fd00::/64")] {
        let network = cloud.create("network", json!({"mtu": mtu})).await;
        cloud
            .post("subnet", subnet_on(&network, cidr, json!({})))
            .await
            .refused(409, "NetworkMTUSubnetConflict");
        cloud.update("network", &network, json!({"mtu": mtu + 1})).await;
        cloud.subnet(&network, cidr).await;
    }
}

#[tokio::test]
async fn a_pools_ipv6_subnets_have_neutrons_gateways() {
    let cloud = Cloud::start().await;
    let (network, pool) =
        (cloud.network().await, cloud.create("subnetpool", json!({"prefixes": ["fd00::/48"]})).await);
    for (mut sent, cidr, gateway) in [
        (json!({}), "fd00::/64", "fd00::1"),
        (json!({"cidr": "fd00:0:0:5::/64"}), "fd00:0:0:5::/64", "fd00:0:0:5::"),
        (json!({"gateway_ip": "fd00:0:0:7::9"}), "fd00:0:0:7::/64", "fd00:0:0:7::9"),
    ] {
        (sent["subnetpool_id"], sent["ip_version"]) = (pool["id"].clone(), 6.into());
        let subnet = cloud.create("subnet", on(&network, sent)).await;
        assert_has(&subnet, json!({"cidr": cidr, "gateway_ip": gateway}));
    }
}
