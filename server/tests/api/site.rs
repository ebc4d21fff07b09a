//! A project with one record of each kind that the features have.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::features;
use crate::harness::*;

pub const PROJECT: &str = "teal";

/// Each kind with the attributes that create one, in an order that works.
pub fn recipe() -> Vec<(&'static str, Value)> {
    features::kinds().map(|kind| (kind.name, kind.attributes.clone())).collect()
}

pub struct Site {
    /// A manager of the project.
    pub owner: Client,
    /// As they were created, by kind or, for ports, by name.
    pub records: BTreeMap<&'static str, Value>,
}

impl Site {
    /// A routed network with three ports and a floating IP, and nothing of the plugins.
    pub async fn bare(cloud: &Cloud) -> Self {
        let owner = cloud.member_of(PROJECT).with_header("x-roles", "manager,member,reader");
        let outside = cloud.create("network", json!({"router:external": true})).await;
        cloud.subnet(&outside, "198.51.100.0/24").await;
        let network = owner.network().await;
        let subnet = owner.subnet(&network, "10.20.0.0/24").await;
        let router = owner.create("router", json!({"external_gateway_info": on(&outside, json!({}))})).await;
        let join = path("router", &router) + "/add_router_interface";
        owner.send("PUT", &join, json!({"subnet_id": id(&subnet)})).await.expect(200);
        let records = [
            ("web", owner.port(&network, json!({"fixed_ips": [{"ip_address": "10.20.0.10"}]})).await),
            ("parent", owner.port(&network, json!({})).await),
            ("child", owner.port(&network, json!({})).await),
            ("floatingip", owner.create("floatingip", json!({"floating_network_id": id(&outside)})).await),
            ("network", network),
            ("subnet", subnet),
            ("router", router),
        ];
        Self { owner, records: records.into() }
    }

    pub async fn build(cloud: &Cloud) -> Self {
        let mut site = Self::bare(cloud).await;
        for (kind, _) in recipe() {
            site.add(kind).await;
        }
        site
    }

    pub async fn add(&mut self, kind: &'static str) {
        let record = self.post(kind, json!({})).await.expect(201)[kind].take();
        self.records.insert(kind, record);
    }

    pub fn fill(&self, text: impl ToString) -> String {
        let named = self.records.iter();
        named.fold(text.to_string(), |text, (name, record)| text.replace(&format!("<{name}>"), id(record)))
    }

    pub fn sent(&self, kind: &str) -> Value {
        let (_, sent) = recipe().into_iter().find(|&(known, _)| known == kind).unwrap();
        self.fill(sent).parse().unwrap()
    }

    pub fn path(&self, kind: &str) -> String {
        self.fill(path(kind, &self.records[kind]))
    }

    pub async fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        self.owner.send(method, &self.fill(path), self.fill(body)).await
    }

    /// The recipe's record, with these attributes changed.
    pub async fn post(&self, kind: &str, changes: Value) -> Answer {
        let mut sent = self.sent(kind);
        sent.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.send("POST", &collection(kind), json!({kind: sent})).await
    }

    pub async fn put(&self, kind: &str, changes: Value) -> Answer {
        self.send("PUT", &self.path(kind), json!({kind: changes})).await
    }

    pub async fn show(&self, kind: &str) -> Value {
        self.owner.get(&self.path(kind)).await.expect(200)[kind].take()
    }

    /// Keeps the record under its kind.
    pub async fn add_with(&mut self, kind: &'static str, changes: Value) {
        let record = self.post(kind, changes).await.expect(201)[kind].take();
        self.records.insert(kind, record);
    }

    pub async fn remove(&self, kind: &str) {
        self.send("DELETE", &self.path(kind), json!({})).await.expect(204);
    }

    pub async fn join(&self, named: Value) -> Answer {
        self.send("PUT", "routers/<router>/add_router_interface", named).await
    }

    pub async fn other_subnet(&self, cidr: &str) -> Value {
        self.owner.subnet(&self.owner.network().await, cidr).await
    }
}

/// Each case changes the recipe's record of a kind, and names words of the refusal.
pub async fn assert_refused(method: &str, status: u16, cases: &[(&str, Value, &str)]) {
    let cloud = Cloud::start().await;
    let (site, mut mismatches) = (Site::build(&cloud).await, Vec::new());
    let attempts = async {
        for (kind, changes, reason) in cases {
            let answer = match method {
                "POST" => site.post(kind, changes.clone()).await,
                _ => site.put(kind, changes.clone()).await,
            };
            let message = answer.body["NeutronError"]["message"].as_str().unwrap_or_default();
            if answer.status != status || !message.contains(reason) {
                mismatches.push(format!("{kind} {changes}: {} {message}", answer.status));
            }
        }
        assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    };
    cloud.unchanged_by(attempts).await;
}

#[track_caller]
pub fn refused_for(answer: Answer, status: u16, reason: &str) {
    let body = answer.expect(status);
    assert!(body["NeutronError"]["message"].as_str().unwrap().contains(reason), "{body}");
}

pub async fn with_policy(rules: &str) -> Cloud {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, rules).unwrap();
    Cloud::configured(|config| config.policy_file = Some(file.path().into())).await
}

/// Builds the site, then restarts the server without this service plugin.
pub async fn built_then_disabled(plugin: &'static str) -> (Cloud, Site) {
    let cloud = Cloud::start().await;
    let site = Site::build(&cloud).await;
    (
        Cloud::start_in(cloud.stop().await, |config| config.disabled_services = [plugin].into(), |_| {})
            .await,
        site,
    )
}
