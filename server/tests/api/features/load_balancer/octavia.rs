//! What Octavia's API has beyond collections.

use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus};
use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_protocol::{AgentMessage, NodeReport, ServerMessage, StatusUpdate};
use deuteron_topology::features::load_balancer::HAPROXY;
use deuteron_topology::features::vpn::STRONGSWAN;
use deuteron_topology::{Appliance, Id, Node};
use serde_json::{Value, json};

use crate::agents::{Agent, report};
use crate::harness::*;
use crate::plans::news;
use crate::site::{PROJECT, Site};

pub fn gateway(number: u8) -> NodeReport {
    let mut report = report(number);
    report.facts.gateway = true;
    report.facts.capabilities.programs = [HAPROXY, STRONGSWAN].into();
    report
}

/// Does the controller's part: puts the owner's appliance on a node.
pub async fn place(cloud: &Cloud, owner: &Value, host: &str) -> Id<Appliance> {
    let appliance = Appliance::id_of(id(owner).parse::<Id<()>>().unwrap());
    let node = || {
        let model = cloud.feed.model.borrow();
        model.get(appliance).unwrap().node(&model)
    };
    let wanted = Node::id_of(host);
    cloud.updates.send_replace(vec![StatusUpdate::Misplaced {
        appliance,
        node: node(),
        may_hand_over: false,
        better: vec![wanted],
    }]);
    eventually(async || node() == Some(wanted)).await;
    cloud.updates.send_replace(Vec::new());
    appliance
}

async fn last_plan(agent: &mut Agent) -> AppliancePlan {
    let mut told = news(agent).await.into_iter().filter_map(|message| match message {
        ServerMessage::Services(mut update) => update.appliances.pop()?.1,
        _ => None,
    });
    told.next_back().expect("no plan came")
}

/// The operating statuses from the load balancer down to its one member.
async fn statuses(site: &Site) -> [String; 4] {
    let tree = site.owner.get(&format!("/v2/{}/status", site.path("loadbalancer"))).await.expect(200);
    let mut branch = &tree["statuses"]["loadbalancer"];
    [("loadbalancer", "listeners"), ("listener", "pools"), ("pool", "members"), ("member", "")].map(
        |(kind, children)| {
            assert_has(branch, json!({"id": id(&site.records[kind]), "provisioning_status": "ACTIVE"}));
            let status = branch["operating_status"].as_str().unwrap().to_owned();
            branch = &branch[children][0];
            status
        },
    )
}

#[tokio::test]
async fn the_status_tree_follows_what_the_appliances_node_reports() {
    let cloud = Cloud::start().await;
    let (mut own, mut other) =
        (Agent::join(&cloud, &gateway(1)).await, Agent::join(&cloud, &gateway(2)).await);
    let site = Site::build(&cloud).await;
    assert_eq!(statuses(&site).await, ["ERROR", "ERROR", "ONLINE", "OFFLINE"]);
    let appliance = place(&cloud, &site.records["loadbalancer"], "node1").await;
    let tell = async |agent: &mut Agent, health: &[(&Value, bool)]| {
        let health = health.iter().map(|&(member, works)| (id(member).parse().unwrap(), works)).collect();
        let status = ApplianceStatus { health, ..ApplianceStatus::default() };
        agent.send(&AgentMessage::Appliances([(appliance, status)].into())).await;
        news(agent).await;
    };
    let member = &site.records["member"];
    tell(&mut own, &[(member, true)]).await;
    assert_eq!(statuses(&site).await, ["ONLINE"; 4]);
    tell(&mut other, &[(member, false)]).await;
    assert_eq!(statuses(&site).await, ["ONLINE"; 4]);
    tell(&mut own, &[(member, false)]).await;
    assert_eq!(statuses(&site).await, ["ERROR"; 4]);
    place(&cloud, &site.records["loadbalancer"], "node2").await;
    let moved: Proxy = last_plan(&mut other).await.config.get().unwrap().unwrap();
    assert_eq!(moved.members[0].is_healthy, Some(false));
    place(&cloud, &site.records["loadbalancer"], "node1").await;

    let second = site.post("member", json!({"protocol_port": 8081})).await.expect(201)["member"].take();
    tell(&mut own, &[(&second, true)]).await;
    for kind in ["pool", "listener", "loadbalancer"] {
        assert_eq!(site.show(kind).await["operating_status"], "DEGRADED");
    }
    site.send("DELETE", &path("member", &second), Value::Null).await.expect(204);
    site.send("DELETE", &site.path("healthmonitor"), Value::Null).await.expect(204);
    assert_eq!(statuses(&site).await, ["ONLINE", "ONLINE", "ONLINE", "NO_MONITOR"]);
    site.put("loadbalancer", json!({"admin_state_up": false})).await.expect(200);
    assert_eq!(statuses(&site).await, ["OFFLINE"; 4]);
}

#[tokio::test]
async fn checks_that_fail_around_an_outage_of_their_own_node_do_not_count() {
    let cloud = Cloud::start().await;
    let (mut agent, site) = (Agent::join(&cloud, &gateway(1)).await, Site::build(&cloud).await);
    let appliance = place(&cloud, &site.records["loadbalancer"], "node1").await;
    let mut status_after = async |works| {
        let health = [(id(&site.records["member"]).parse().unwrap(), works)].into();
        let status = ApplianceStatus { health, ..ApplianceStatus::default() };
        agent.send(&AgentMessage::Appliances([(appliance, status)].into())).await;
        news(&mut agent).await;
        site.show("member").await["operating_status"].take()
    };
    let mark = async |is_down| {
        let node = Node::id_of("node1");
        cloud.updates.send_replace(vec![StatusUpdate::Liveness { node, is_down }]);
        eventually(async || cloud.feed.model.borrow().get(node).unwrap().is_down == is_down).await;
    };
    assert_eq!(status_after(true).await, "ONLINE");
    assert_eq!(status_after(false).await, "ERROR");
    mark(true).await;
    assert_eq!(status_after(false).await, "ONLINE");
    mark(false).await;
    assert_eq!(status_after(false).await, "ONLINE", "its checks need time to pass again");

    site.put("healthmonitor", json!({"delay": 1, "timeout": 1})).await.expect(200);
    let status_after = tokio::sync::Mutex::new(status_after);
    eventually(async || status_after.lock().await(false).await == "ERROR").await;
}

#[tokio::test]
async fn a_redirects_url_reaches_the_node_unchanged() {
    const URL: &str = "https://example.com/a%20b/it's?c=%25#top";
    let cloud = Cloud::start().await;
    let (mut agent, site) = (Agent::join(&cloud, &gateway(1)).await, Site::build(&cloud).await);
    site.put("l7policy", json!({"action": "REDIRECT_TO_URL", "redirect_url": URL})).await.expect(200);
    let wanted = json!({"redirect_url": URL, "redirect_http_code": 302, "redirect_pool_id": null});
    assert_has(&site.show("l7policy").await, wanted);
    place(&cloud, &site.records["loadbalancer"], "node1").await;
    let proxy: Proxy = last_plan(&mut agent).await.config.get().unwrap().unwrap();
    assert_eq!(proxy.policies[0].redirect_url.as_deref(), Some(URL));
}

#[tokio::test]
async fn a_whole_balancer_comes_in_one_request_and_goes_in_a_cascade() {
    let cloud = Cloud::start().await;
    let site = Site::bare(&cloud).await;
    let pool = json!({
        "name": "web", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN", "members": [site.sent("member")],
        "healthmonitor": {"type": "TCP", "delay": 5, "timeout": 2, "max_retries": 1},
    });
    let policy =
        json!({"action": "REDIRECT_TO_POOL", "redirect_pool": {"name": "web"}, "rules": [site.sent("rule")]});
    let listener =
        json!({"protocol": "HTTP", "protocol_port": 80, "default_pool": pool, "l7policies": [policy]});
    let life = async {
        let made = site.post("loadbalancer", json!({"listeners": [listener]})).await.expect(201);
        for kind in ["listener", "pool", "healthmonitor", "l7policy"] {
            assert_eq!(site.owner.list(kind, "").await.len(), 1, "{kind}");
        }
        let path = path("loadbalancer", &made["loadbalancer"]);
        for query in ["", "?cascade=false"] {
            let refusal = site.owner.send("DELETE", &format!("{path}{query}"), "").await.expect(400);
            assert!(refusal["faultstring"].as_str().unwrap().contains("cascade=true"), "{refusal}");
        }
        site.owner.send("DELETE", &format!("{path}?cascade=True"), "").await.expect(204);
    };
    cloud.unchanged_by(life).await;
}

#[tokio::test]
async fn quotas_have_octavias_names_and_take_any_project_id() {
    let cloud = Cloud::configured(|config| config.quotas = Default::default()).await;
    let (own, owner) = (format!("lbaas/quotas/{PROJECT}"), cloud.member_of(PROJECT));
    let defaults = json!({"quota": {
        "load_balancer": 10, "listener": 50, "pool": 50, "member": 500, "health_monitor": 50, "l7policy": 100, "l7rule": 500,
    }});
    for path in [&own, "lbaas/quotas/defaults", "/v2/lbaas/quotas/defaults"] {
        assert_eq!(owner.get(path).await.expect(200), defaults);
    }
    cloud.send("PUT", &own, json!({"quota": {"load_balancer": 0, "pool": 3}})).await.expect(202);
    let site = Site::bare(&cloud).await;
    site.post("loadbalancer", json!({})).await.refused(409, "OverQuota");
    let changed = cloud.send("PUT", &own, json!({"quota": {"load_balancer": null}})).await.expect(202);
    assert_has(&changed["quota"], json!({"load_balancer": 10, "pool": 3}));
    assert_has(
        &cloud.get("lbaas/quotas").await.expect(200)["quotas"][0],
        json!({"project_id": PROJECT, "pool": 3}),
    );

    cloud.send("PUT", &format!("quotas/{PROJECT}"), json!({"quota": {"network": 7}})).await.expect(200);
    cloud.send("DELETE", &own, "").await.expect(202);
    assert_eq!(owner.get(&own).await.expect(200), defaults);
    assert_eq!(owner.get(&format!("quotas/{PROJECT}")).await.expect(200)["quota"]["network"], 7);
}

#[tokio::test]
async fn appliances_follow_their_networks_mtu() {
    let cloud = Cloud::start().await;
    let (mut agent, site) = (Agent::join(&cloud, &gateway(1)).await, Site::build(&cloud).await);
    let outside = json!({"id": site.records["floatingip"]["floating_network_id"]});
    for (owner, network, mtu) in
        [("loadbalancer", &site.records["network"], 1400), ("router", &outside, 1300)]
    {
        place(&cloud, &site.records[owner], "node1").await;
        news(&mut agent).await;
        cloud.update("network", network, json!({"mtu": mtu})).await;
        assert_eq!(last_plan(&mut agent).await.network.mtu, mtu);
    }
}

#[tokio::test]
async fn tcp_has_a_haproxy_while_its_network_is_external() {
    let cloud = Cloud::start().await;
    let mut site = Site::bare(&cloud).await;
    site.add("loadbalancer").await;
    site.post("listener", json!({"protocol": "TCP"})).await.expect(201);
    for is_external in [true, false] {
        cloud.update("network", &site.records["network"], json!({"router:external": is_external})).await;
        assert_eq!(
            cloud.list("port", "device_owner=network:load_balancer").await.len(),
            usize::from(is_external)
        );
    }
}

#[tokio::test]
async fn listeners_cannot_multiply_members_without_end() {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    let members =
        Vec::from_iter((1..=500).map(|port| json!({"address": "10.20.0.10", "protocol_port": port})));
    site.send("PUT", "lbaas/pools/<pool>/members", json!({"members": members})).await.expect(202);
    for (port, timeout, status) in [(81, 1, 201), (82, 2, 201), (83, 3, 201), (84, 3, 201), (85, 4, 400)] {
        let sent =
            json!({"protocol_port": port, "timeout_member_data": timeout, "default_pool_id": "<pool>"});
        site.post("listener", sent).await.expect(status);
    }
    site.post("member", json!({})).await.refused(400, "BadRequest");
}
