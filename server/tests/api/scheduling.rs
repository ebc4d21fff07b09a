//! What steers a router's gateways: `ha`, flavors and availability zones.

use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::gateways::nodes_of;
use crate::harness::*;
use crate::routers::{external, gateway_on};

/// Nodes 1 to 3 are in `east`, and node 4 in `west`.
async fn join_gateways(cloud: &Cloud) -> Vec<Agent> {
    let mut agents = Vec::new();
    for number in 1..=4 {
        let mut report = report(number);
        report.facts.gateway = true;
        report.facts.availability_zone = if number == 4 { "west" } else { "east" }.into();
        agents.push(Agent::join(cloud, &report).await);
    }
    agents
}

fn routed(outside: &Value, name: &str, value: Value) -> Value {
    let mut router = gateway_on(outside);
    router[name] = value;
    router
}

#[tokio::test]
async fn only_ha_false_goes_without_standbys() {
    let cloud = Cloud::start().await;
    let (_nodes, outside) = (join_gateways(&cloud).await, external(&cloud).await);
    let router = cloud.create("router", gateway_on(&outside)).await;
    let all = nodes_of(&cloud, &router);
    assert_eq!((all.len(), &router["ha"]), (3, &json!(true)));
    assert_eq!(cloud.update("router", &router, json!({"ha": false})).await["ha"], false);
    assert_eq!(nodes_of(&cloud, &router), all[..1]);
    cloud.update("router", &router, json!({"ha": true})).await;
    assert_eq!(nodes_of(&cloud, &router).len(), 3);
    for mode in ["ha", "distributed"] {
        cloud.member_of("p").post("router", json!({mode: true})).await.expect(403);
    }
}

#[tokio::test]
async fn distributed_changes_only_while_the_router_is_down() {
    let cloud = Cloud::start().await;
    let router = cloud.create("router", json!({"distributed": true})).await;
    for change in [json!({"distributed": false}), json!({"distributed": false, "admin_state_up": false})] {
        cloud.put("router", &router, change).await.refused(400, "BadRequest");
    }
    cloud.update("router", &router, json!({"distributed": true, "admin_state_up": false})).await;
    assert_eq!(cloud.update("router", &router, json!({"distributed": false})).await["distributed"], false);
}

#[tokio::test]
async fn a_flavor_gives_routers_the_mode_of_its_driver() {
    let cloud = Cloud::start().await;
    let (_nodes, outside) = (join_gateways(&cloud).await, external(&cloud).await);
    cloud.post("service_profile", json!({})).await.refused(400, "ServiceProfileEmpty");
    cloud.post("service_profile", json!({"driver": "x"})).await.refused(404, "ServiceProfileDriverNotFound");
    cloud.post("flavor", json!({"service_type": "x"})).await.refused(400, "InvalidServiceType");
    let driver = "neutron.services.l3_router.service_providers.dvr.DvrDriver";
    let profile = cloud.create("service_profile", json!({"driver": driver})).await;
    let flavor = cloud.create("flavor", json!({"service_type": "L3_ROUTER_NAT"})).await;
    let (member, wanted) = (cloud.member_of("p"), routed(&outside, "flavor_id", flavor["id"].clone()));
    member.post("router", wanted.clone()).await.refused(404, "FlavorServiceProfileBindingNotFound");

    let profiles = format!("{}/service_profiles", path("flavor", &flavor));
    let body = json!({"service_profile": {"id": profile["id"]}});
    cloud.send("POST", &profiles, &body).await.expect(201);
    cloud.send("POST", &profiles, &body).await.refused(409, "FlavorServiceProfileBindingExists");
    let router = member.create("router", wanted.clone()).await;
    let expected = json!({"flavor_id": flavor["id"], "distributed": true, "ha": false});
    assert_has(&cloud.show("router", &router).await, expected);
    assert_eq!(nodes_of(&cloud, &router).len(), 1);
    cloud.post("router", json!({"flavor_id": flavor["id"], "ha": true})).await.refused(400, "BadRequest");
    cloud.put("router", &router, json!({"ha": true})).await.refused(400, "BadRequest");
    cloud.update("flavor", &flavor, json!({"enabled": false})).await;
    member.post("router", wanted).await.refused(409, "FlavorDisabled");

    cloud.delete("flavor", &flavor).await.refused(409, "FlavorInUse");
    cloud.delete("service_profile", &profile).await.refused(409, "ServiceProfileInUse");
    cloud.send("DELETE", &format!("{profiles}/{}", id(&profile)), "").await.expect(204);
    for (kind, record) in [("service_profile", &profile), ("router", &router), ("flavor", &flavor)] {
        cloud.delete(kind, record).await.expect(204);
    }
}

#[tokio::test]
async fn gateways_keep_to_the_hinted_zones_and_spread_over_them() {
    let cloud = Cloud::configured(|config| config.default_availability_zones = vec!["east".into()]).await;
    let (_nodes, outside) = (join_gateways(&cloud).await, external(&cloud).await);
    let hinted = |zones| routed(&outside, "availability_zone_hints", zones);
    assert_eq!(cloud.create("router", gateway_on(&outside)).await["availability_zones"], json!(["east"]));
    assert_eq!(nodes_of(&cloud, &cloud.create("router", hinted(json!(["west"]))).await), ["node4"]);
    for _ in 0..6 {
        let router = cloud.create("router", hinted(json!(["east", "west"]))).await;
        assert!(nodes_of(&cloud, &router)[..2].contains(&"node4".into()));
    }
    cloud.post("router", hinted(json!(["north"]))).await.refused(404, "AvailabilityZoneNotFound");

    let network = cloud.create("network", json!({"availability_zone_hints": ["west"]})).await;
    assert_eq!(network["availability_zones"], json!([]));
    cloud.subnet(&network, "10.0.0.0/24").await;
    assert_eq!(cloud.show("network", &network).await["availability_zones"], json!(["west"]));
    let agents = cloud.get(&format!("{}/dhcp-agents?fields=host", path("network", &network))).await;
    assert_eq!(agents.expect(200)["agents"], json!([{"host": "node4"}]));

    let agent = cloud.list("agent", "availability_zone=west&agent_type=L3 agent").await.remove(0);
    cloud.update("agent", &agent, json!({"admin_state_up": false})).await;
    let zones = async |query| cloud.get(&format!("availability_zones?{query}")).await.expect(200);
    assert_eq!(zones("").await["availability_zones"].as_array().unwrap().len(), 4);
    let down = json!([{"name": "west", "resource": "router", "state": "unavailable"}]);
    assert_eq!(zones("state=unavailable").await["availability_zones"], down);
}
