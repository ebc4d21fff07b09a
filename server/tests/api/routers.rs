use serde_json::{Value, json};

use crate::harness::*;

pub async fn act(client: &Client, router: &Value, action: &str, body: Value) -> Answer {
    client.send("PUT", &format!("{}/{action}", path("router", router)), body).await
}

pub async fn attach(client: &Client, router: &Value, subnet: &Value) -> Answer {
    act(client, router, "add_router_interface", json!({"subnet_id": id(subnet)})).await
}

pub async fn detach(client: &Client, router: &Value, subnet: &Value) -> Answer {
    act(client, router, "remove_router_interface", json!({"subnet_id": id(subnet)})).await
}

pub async fn external(cloud: &Cloud) -> Value {
    let network = cloud.create("network", json!({"router:external": true})).await;
    cloud.subnet(&network, "203.0.113.0/24").await;
    network
}

pub fn gateway_on(network: &Value) -> Value {
    json!({"external_gateway_info": {"network_id": id(network)}})
}

#[tokio::test]
async fn interfaces_come_by_subnet_or_port_and_are_protected() {
    let cloud = Cloud::start().await;
    let (router, network) = (cloud.create("router", json!({})).await, cloud.network().await);
    let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
    let port = json!({"id": attach(&cloud, &router, &subnet).await.expect(200)["port_id"]});
    let shown = cloud.show("port", &port).await;
    assert_has(&shown, json!({"status": "ACTIVE", "device_id": id(&router), "binding:vif_type": "unbound"}));
    assert_eq!(addresses(&shown), ["10.0.0.1"]);

    let other = cloud.network().await;
    let overlapping = cloud.subnet(&other, "10.0.0.0/25").await;
    let by_port = json!({"port_id": id(&cloud.port(&other, json!({"binding:host_id": "node1"})).await)});
    let refusals = async {
        attach(&cloud, &router, &subnet).await.refused(400, "BadRequest");
        attach(&cloud, &router, &overlapping).await.refused(400, "BadRequest");
        act(&cloud, &router, "add_router_interface", by_port.clone()).await.refused(400, "BadRequest");
        act(&cloud, &router, "add_router_interface", json!({})).await.refused(400, "BadRequest");
        cloud.delete("port", &port).await.refused(409, "ServicePortInUse");
        cloud.delete("router", &router).await.refused(409, "RouterInUse");
        cloud.delete("subnet", &subnet).await.refused(409, "SubnetInUse");
        cloud.put("subnet", &subnet, json!({"gateway_ip": null})).await.refused(409, "GatewayIpInUse");
        cloud.put("port", &port, json!({"device_owner": ""})).await.refused(409, "ServicePortInUse");
        cloud.put("port", &port, json!({"binding:host_id": "node1"})).await.refused(400, "BadRequest");
        let moved = json!({"fixed_ips": [{"ip_address": "10.0.0.9"}]});
        cloud.put("port", &port, moved).await.refused(400, "BadRequest");
    };
    cloud.unchanged_by(refusals).await;
    assert_eq!(cloud.update("port", &port, json!({"admin_state_up": false})).await["status"], "DOWN");

    detach(&cloud, &router, &subnet).await.expect(200);
    cloud.get(&path("port", &port)).await.refused(404, "PortNotFound");
    act(&cloud, &router, "add_router_interface", by_port.clone()).await.expect(200);
    let shown = cloud.show("port", &json!({"id": by_port["port_id"]})).await;
    assert_has(&shown, json!({"status": "ACTIVE", "binding:host_id": ""}));
    act(&cloud, &router, "add_router_interface", by_port.clone()).await.refused(409, "PortInUse");
    act(&cloud, &router, "remove_router_interface", by_port).await.expect(200);
    cloud.delete("router", &router).await.expect(204);
}

#[tokio::test]
async fn ipv6_subnets_of_one_network_share_an_interface() {
    let cloud = Cloud::start().await;
    let (router, network) = (cloud.create("router", json!({})).await, cloud.network().await);
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let first = cloud.create("subnet", subnet_on(&network, "2001:db8:1::/64", slaac)).await;
    let second = cloud.subnet(&network, "2001:db8:2::/64").await;
    let port = json!({"id": attach(&cloud, &router, &first).await.expect(200)["port_id"]});
    assert_eq!(attach(&cloud, &router, &second).await.expect(200)["port_id"], port["id"]);
    detach(&cloud, &router, &first).await.expect(200);
    assert_eq!(addresses(&cloud.show("port", &port).await), ["2001:db8:2::"]);

    let foreign = subnet_on(&network, "2001:db8:3::/64", json!({"ipv6_address_mode": "slaac"}));
    attach(&cloud, &router, &cloud.create("subnet", foreign).await).await.refused(400, "BadRequest");
}

/// Field case A1.
#[tokio::test]
async fn a_port_cannot_name_another_projects_router() {
    let cloud = Cloud::start().await;
    let (red, blue) = (cloud.member_of("red"), cloud.member_of("blue"));
    let (router, network) = (red.create("router", json!({})).await, blue.network().await);
    let subnet = blue.subnet(&network, "10.0.0.0/24").await;
    let port = blue.port(&network, json!({"device_owner": "network:router_interface"})).await;
    let shared = cloud.create("network", json!({"shared": true})).await;
    let shared_subnet = cloud.subnet(&shared, "10.1.0.0/24").await;
    let refusals = async {
        for device in [id(&router).to_owned(), id(&router).to_uppercase().replace('-', "")] {
            let named = json!({"device_owner": "network:router_interface", "device_id": device});
            blue.post("port", on(&network, named.clone())).await.refused(409, "DeviceIDNotOwnedByTenant");
            cloud.put("port", &port, named).await.refused(409, "DeviceIDNotOwnedByTenant");
            blue.put("port", &port, json!({"device_id": device}))
                .await
                .refused(409, "DeviceIDNotOwnedByTenant");
        }
        attach(&blue, &router, &subnet).await.refused(404, "RouterNotFound");
        attach(&red, &router, &subnet).await.refused(404, "SubnetNotFound");
        attach(&red, &router, &shared_subnet).await.refused(400, "BadRequest");
    };
    cloud.unchanged_by(refusals).await;
    attach(&cloud, &router, &subnet).await.expect(200);
}

#[tokio::test]
async fn a_gateway_has_a_port_that_comes_and_goes_with_it() {
    let cloud = Cloud::start().await;
    let (outside, member) = (external(&cloud).await, cloud.member_of("red"));
    let router = member.create("router", gateway_on(&outside)).await;
    assert_has(&router["external_gateway_info"], json!({"enable_snat": true, "network_id": id(&outside)}));
    assert_eq!(member.list("port", "").await, [Value::Null; 0]);
    let port = cloud.list("port", "").await.remove(0);
    let at = |address| {
        let ips = json!([{"ip_address": address}]);
        json!({"external_gateway_info": on(&outside, json!({"enable_snat": false, "external_fixed_ips": ips}))})
    };
    let inside = member.network().await;
    let refusals = async {
        member.put("router", &router, at("203.0.113.9")).await.refused(403, "PolicyNotAuthorized");
        member.put("router", &router, gateway_on(&inside)).await.refused(400, "BadRequest");
        cloud.put("router", &router, at("203.0.113.1")).await.refused(400, "BadRequest");
        cloud.delete("port", &port).await.refused(409, "ServicePortInUse");
        let internal = json!({"router:external": false});
        cloud.put("network", &outside, internal).await.refused(409, "ExternalNetworkInUse");
    };
    cloud.unchanged_by(refusals).await;

    assert_eq!(
        cloud.update("router", &router, at("203.0.113.9")).await["external_gateway_info"]["enable_snat"],
        false
    );
    cloud.subnet(&outside, "2001:db8::/64").await;
    assert_eq!(addresses(&cloud.show("port", &port).await), ["203.0.113.9", "2001:db8::1"]);
    member.update("router", &router, json!({"external_gateway_info": {}})).await;
    member.update("router", &router, gateway_on(&outside)).await;
    member.delete("router", &router).await.expect(204);
    assert_eq!(cloud.list("port", "").await, [Value::Null; 0]);
}

#[tokio::test]
async fn routes_need_a_next_hop_on_the_routers_subnets() {
    let cloud = Cloud::configured(|config| config.quotas.0.extend([("router_route", 2)])).await;
    let router = cloud.create("router", gateway_on(&external(&cloud).await)).await;
    let subnet = cloud.subnet(&cloud.network().await, "10.0.0.0/24").await;
    attach(&cloud, &router, &subnet).await.expect(200);
    let via = |hop: &str| json!({"destination": "10.5.0.0/16", "nexthop": hop});
    let edit =
        async |action, hop| act(&cloud, &router, action, json!({"router": {"routes": [via(hop)]}})).await;
    for hop in ["10.0.0.9", "10.0.0.9", "203.0.113.7"] {
        edit("add_extraroutes", hop).await.expect(200);
    }
    let refusals = async {
        edit("add_extraroutes", "10.0.0.10").await.refused(409, "OverQuota");
        for hop in ["10.9.0.1", "10.0.0.1", "2001:db8::1"] {
            cloud.put("router", &router, json!({"routes": [via(hop)]})).await.refused(400, "InvalidRoutes");
        }
        detach(&cloud, &router, &subnet).await.refused(409, "RouterInterfaceInUseByRoute");
        cloud
            .put("router", &router, json!({"external_gateway_info": null}))
            .await
            .refused(400, "InvalidRoutes");
    };
    cloud.unchanged_by(refusals).await;
    let left = edit("remove_extraroutes", "10.0.0.9").await.expect(200);
    assert_eq!(left["router"]["routes"], json!([via("203.0.113.7")]));
}

#[tokio::test]
async fn a_floating_ip_holds_what_it_needs_until_its_port_goes() {
    let cloud = Cloud::start().await;
    let (outside, red) = (external(&cloud).await, cloud.member_of("red"));
    let (router, network) = (red.create("router", gateway_on(&outside)).await, red.network().await);
    let subnet = red.subnet(&network, "10.0.0.0/24").await;
    let port = red.port(&network, json!({"name": "web"})).await;
    let pointing = json!({"floating_network_id": id(&outside), "port_id": id(&port)});
    red.post("floatingip", pointing.clone()).await.refused(404, "ExternalGatewayForFloatingIPNotFound");
    attach(&red, &router, &subnet).await.expect(200);
    let floating = red.create("floatingip", pointing.clone()).await;
    assert_has(&floating, json!({"fixed_ip_address": "10.0.0.2", "router_id": id(&router)}));
    assert_eq!(floating["port_details"]["name"], "web");
    let own_port = cloud.list("port", &format!("device_id={}", id(&floating))).await.remove(0);
    let refusals = async {
        red.post("floatingip", pointing.clone()).await.refused(409, "FloatingIPPortAlreadyAssociated");
        cloud.member_of("blue").post("floatingip", pointing.clone()).await.refused(404, "PortNotFound");
        red.post("floatingip", json!({"floating_network_id": id(&network)})).await.refused(400, "BadRequest");
        detach(&red, &router, &subnet).await.refused(409, "RouterInterfaceInUseByFloatingIP");
        let cleared = red.put("router", &router, json!({"external_gateway_info": null})).await;
        cleared.refused(409, "RouterExternalGatewayInUseByFloatingIp");
        red.put("port", &port, json!({"fixed_ips": []})).await.refused(400, "BadRequest");
        cloud.delete("port", &own_port).await.refused(409, "ServicePortInUse");
    };
    cloud.unchanged_by(refusals).await;

    assert_eq!(red.update("floatingip", &floating, json!({"description": "d"})).await["port_id"], port["id"]);
    assert_has(&red.update("floatingip", &floating, json!({})).await, json!({"port_id": null}));
    red.update("floatingip", &floating, json!({"port_id": id(&port)})).await;
    red.delete("port", &port).await.expect(204);
    let cleared = json!({"port_id": null, "router_id": null, "port_details": null, "status": "DOWN"});
    assert_has(&red.show("floatingip", &floating).await, cleared);
    red.update("router", &router, json!({"external_gateway_info": null})).await;
    cloud.delete("network", &outside).await.expect(204);
    red.get(&path("floatingip", &floating)).await.refused(404, "FloatingIPNotFound");
}

/// Field case A5.
#[tokio::test]
async fn a_floating_ip_and_the_removal_of_its_interface_never_both_succeed() {
    let cloud = Cloud::start().await;
    let outside = external(&cloud).await;
    for _ in 0..10 {
        let (router, network) = (cloud.create("router", gateway_on(&outside)).await, cloud.network().await);
        let subnet = cloud.subnet(&network, "10.0.0.0/24").await;
        attach(&cloud, &router, &subnet).await.expect(200);
        let port = cloud.port(&network, json!({})).await;
        let pointing = json!({"floating_network_id": id(&outside), "port_id": id(&port)});
        let (made, removed) =
            tokio::join!(cloud.post("floatingip", pointing), detach(&cloud, &router, &subnet));
        assert!(matches!((made.status, removed.status), (201, 409) | (404, 200)), "{made:?} {removed:?}");
    }
}

#[tokio::test]
async fn pools_in_an_address_scope_never_overlap() {
    let cloud = Cloud::start().await;
    let scope = cloud.create("address_scope", json!({"ip_version": 4})).await;
    let pool_of = |prefix| json!({"prefixes": [prefix], "address_scope_id": id(&scope)});
    let (pool, network) = (cloud.create("subnetpool", pool_of("10.0.0.0/8")).await, cloud.network().await);
    cloud.create("subnet", subnet_on(&network, "10.1.0.0/24", json!({"subnetpool_id": id(&pool)}))).await;
    let scopes = json!({"ipv4_address_scope": id(&scope), "ipv6_address_scope": null});
    assert_has(&cloud.show("network", &network).await, scopes);

    cloud.post("subnetpool", pool_of("10.9.0.0/16")).await.refused(409, "AddressScopePrefixConflict");
    let other_version = cloud.post("subnetpool", pool_of("2001:db8::/48")).await;
    other_version.refused(400, "IllegalSubnetPoolIpVersionAssociationToAddressScope");
    cloud
        .member_of("red")
        .post("subnetpool", pool_of("11.0.0.0/8"))
        .await
        .refused(404, "AddressScopeNotFound");
    cloud.delete("address_scope", &scope).await.refused(409, "AddressScopeInUse");
    cloud.update("subnetpool", &pool, json!({"address_scope_id": null})).await;
    cloud.delete("address_scope", &scope).await.expect(204);
}

#[tokio::test]
async fn a_floating_ip_needs_no_ipv6_address_and_takes_no_strangers_router() {
    let cloud = Cloud::start().await;
    let (outside, red, blue) = (external(&cloud).await, cloud.member_of("red"), cloud.member_of("blue"));
    let shared = cloud.create("network", json!({"shared": true})).await;
    cloud.subnet(&shared, "10.0.0.0/24").await;
    let join = async |client: &Client| {
        let router = client.create("router", gateway_on(&outside)).await;
        let port = json!({"port_id": id(&client.port(&shared, json!({})).await)});
        act(client, &router, "add_router_interface", port).await.expect(200);
        router
    };
    let port = red.port(&shared, json!({})).await;
    let pointing = json!({"floating_network_id": id(&outside), "port_id": id(&port)});
    join(&blue).await;
    red.post("floatingip", pointing.clone()).await.refused(404, "ExternalGatewayForFloatingIPNotFound");
    let own = join(&red).await;

    let one = json!({"allocation_pools": [{"start": "2001:db8::5", "end": "2001:db8::5"}]});
    cloud.create("subnet", subnet_on(&outside, "2001:db8::/64", one)).await;
    cloud.post("port", on(&outside, json!({}))).await.refused(409, "IpAddressGenerationFailure");
    assert_eq!(red.create("floatingip", pointing).await["router_id"], own["id"]);
}

#[tokio::test]
async fn a_floating_ips_own_port_is_neither_up_nor_down() {
    let cloud = Cloud::start().await;
    let outside = external(&cloud).await;
    let ip = cloud.create("floatingip", json!({"floating_network_id": id(&outside)})).await;
    let cloud = cloud.restart().await;
    let ports = cloud.list("port", "status=N/A").await;
    assert_eq!(Vec::from_iter(ports.iter().map(|port| &port["device_id"])), [&ip["id"]]);
    assert_eq!(ports[0]["status"], "N/A");
    assert_eq!(cloud.list("port", "status=DOWN").await, [] as [Value; 0]);
}

#[tokio::test]
async fn only_an_empty_update_or_a_null_port_frees_a_floating_ip() {
    let cloud = Cloud::start().await;
    crate::import::populate(&cloud).await;
    let ip = cloud.list("floatingip", "project_id=blue").await.remove(0);
    assert!(ip["port_id"].is_string());
    for (sent, port) in [
        (json!({"description": "web"}), &ip["port_id"]),
        (json!({}), &Value::Null),
        (json!({"port_id": null}), &Value::Null),
    ] {
        cloud.update("floatingip", &ip, json!({"port_id": ip["port_id"]})).await;
        assert_eq!(&cloud.update("floatingip", &ip, sent).await["port_id"], port);
    }
}
