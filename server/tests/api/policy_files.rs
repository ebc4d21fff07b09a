//! Policy files and settings as operators bring them from Neutron.

use deuteron_server::Config;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::harness::*;

async fn under(rules: &str, configure: fn(&mut Config)) -> Cloud {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, rules).unwrap();
    Cloud::configured(|config| {
        config.policy_file = Some(file.path().into());
        configure(config);
    })
    .await
}

fn with_role(cloud: &Cloud, project: &str, role: &str) -> Client {
    cloud.member_of(project).with_header("x-roles", role)
}

#[tokio::test]
async fn a_rule_under_its_former_name_is_obeyed() {
    let cloud = under("update_networks_tags: role:tagger", |_| {}).await;
    let tag = path("network", &cloud.member_of("p").network().await) + "/tags/a";
    cloud.member_of("p").send("PUT", &tag, "").await.expect(403);
    with_role(&cloud, "p", "tagger").send("PUT", &tag, "").await.expect(201);
}

#[tokio::test]
async fn ext_parent_is_the_owner_of_the_record_above() {
    let rules = "create_policy_dscp_marking_rule: '@'\n\
        create_policy_dscp_marking_rule:dscp_mark: rule:admin_or_ext_parent_owner\n\
        delete_policy_dscp_marking_rule: project_id:%(ext_parent:project_id)s";
    let cloud = under(rules, |_| {}).await;
    let policy = cloud.create("policy", json!({"project_id": "p", "shared": true})).await;
    let rules = path("policy", &policy) + "/dscp_marking_rules";
    let (owner, other) = (cloud.member_of("p"), cloud.member_of("q"));
    let body = json!({"dscp_marking_rule": {"dscp_mark": 8}});
    other.send("POST", &rules, &body).await.expect(403);
    let rule =
        format!("{rules}/{}", id(&owner.send("POST", &rules, &body).await.expect(201)["dscp_marking_rule"]));
    other.send("DELETE", &rule, "").await.expect(404);
    owner.send("DELETE", &rule, "").await.expect(204);
}

#[tokio::test]
async fn under_the_old_defaults_any_role_runs_its_project_and_no_rule_binds_an_admin() {
    let rules = "create_router: '!'";
    let cloud = under(rules, |_| {}).await;
    with_role(&cloud, "p", "_member_").post("network", json!({})).await.expect(403);

    let cloud = under(rules, |config| config.enforce_new_defaults = false).await;
    let (old, stranger) = (with_role(&cloud, "p", "_member_"), with_role(&cloud, "q", "_member_"));
    let network = old.network().await;
    let subnet = old.subnet(&network, "10.0.0.0/24").await;
    let port = old.port(&network, json!({"device_id": "server", "port_security_enabled": false})).await;
    old.create("loadbalancer", json!({"vip_subnet_id": subnet["id"]})).await;
    assert_eq!(old.list("security_group", "").await.len(), 1);
    stranger.get(&path("network", &network)).await.expect(404);
    stranger.delete("port", &port).await.expect(404);
    old.delete("port", &port).await.expect(204);
    old.post("network", json!({"shared": true})).await.expect(403);
    old.post("router", json!({})).await.expect(403);
    with_role(&cloud, "q", "admin").create("router", json!({})).await;
}

#[tokio::test]
async fn no_rule_opens_an_external_network_to_a_tenants_ports() {
    let cloud = under("create_port: ''\ncreate_subnet: ''", |_| {}).await;
    let external = cloud.create("network", json!({"router:external": true})).await;
    let member = cloud.member_of("p");
    member.post("port", on(&external, json!({}))).await.expect(403);
    member.post("subnet", on(&external, json!({"ip_version": 4, "cidr": "10.0.0.0/24"}))).await.expect(403);
    cloud.update("network", &external, json!({"shared": true})).await;
    member.port(&external, json!({})).await;
}

#[tokio::test]
async fn a_rule_can_let_a_role_act_for_other_projects() {
    let cloud = under("context_can_set_project_id: role:builder\ncreate_network: '@'", |_| {}).await;
    let network = json!({"project_id": "q"});
    cloud.member_of("p").post("network", network.clone()).await.expect(400);
    assert_eq!(with_role(&cloud, "p", "builder").create("network", network).await["project_id"], "q");
}

#[tokio::test]
async fn a_service_finds_ports_by_tags_that_it_is_not_shown() {
    let cloud = Cloud::start().await;
    cloud.port(&cloud.network().await, json!({"tags": ["a"]})).await;
    let found = with_role(&cloud, "nova", "service").list("port", "tags=a").await;
    assert_eq!(Vec::from_iter(found.iter().map(|port| port.get("tags"))), [None]);
}
