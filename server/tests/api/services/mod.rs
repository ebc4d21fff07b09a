//! The service plugins, on a site that has one record of each of their kinds.

mod bad_input;
mod balancers;
mod combinations;
mod common;
mod import;
pub mod roles;
mod secrets;
mod switches;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

pub const PROJECT: &str = "teal";
const KEY: &str = "a key that nobody may read";

/// Each kind with what creates one, in an order that works. `<name>` stands for a record's id.
pub fn recipe() -> Vec<(&'static str, Value)> {
    let connection = json!({
        "vpnservice_id": "<vpnservice>", "ikepolicy_id": "<ikepolicy>", "ipsecpolicy_id": "<ipsecpolicy>",
        "peer_address": "192.0.2.200", "peer_id": "far.example", "peer_cidrs": ["172.16.0.0/24"], "psk": KEY,
    });
    let subport = json!({"port_id": "<child>", "segmentation_type": "vlan", "segmentation_id": 7});
    let forwarding = json!({"external_port": 2222, "internal_port": 22, "internal_port_id": "<web>", "internal_ip_address": "10.20.0.10"});
    vec![
        ("policy", json!({"name": "gold"})),
        ("bandwidth_limit_rule", json!({"max_kbps": 5000})),
        ("packet_rate_limit_rule", json!({"max_kpps": 5, "direction": "ingress"})),
        ("dscp_marking_rule", json!({"dscp_mark": 26})),
        ("minimum_bandwidth_rule", json!({"min_kbps": 1000})),
        ("trunk", json!({"port_id": "<parent>", "sub_ports": [subport]})),
        ("port_forwarding", forwarding),
        ("firewall_rule", json!({"action": "allow", "protocol": "tcp", "destination_port": "80:89"})),
        ("firewall_policy", json!({"firewall_rules": ["<firewall_rule>"]})),
        ("firewall_group", json!({"ingress_firewall_policy_id": "<firewall_policy>", "ports": ["<web>"]})),
        ("log", json!({"resource_type": "firewall_group", "resource_id": "<firewall_group>"})),
        ("loadbalancer", json!({"vip_subnet_id": "<subnet>", "vip_address": "10.20.0.100", "tags": ["a"]})),
        ("listener", json!({"loadbalancer_id": "<loadbalancer>", "protocol": "HTTP", "protocol_port": 80})),
        ("pool", json!({"listener_id": "<listener>", "protocol": "HTTP", "lb_algorithm": "ROUND_ROBIN"})),
        ("member", json!({"address": "10.20.0.10", "protocol_port": 8080, "subnet_id": "<subnet>"})),
        (
            "healthmonitor",
            json!({"pool_id": "<pool>", "type": "HTTP", "delay": 5, "timeout": 2, "max_retries": 1}),
        ),
        (
            "l7policy",
            json!({"listener_id": "<listener>", "action": "REDIRECT_TO_POOL", "redirect_pool_id": "<pool>"}),
        ),
        ("rule", json!({"type": "PATH", "compare_type": "STARTS_WITH", "value": "/api"})),
        ("ikepolicy", json!({"ike_version": "v2"})),
        ("ipsecpolicy", json!({"pfs": "group14"})),
        ("endpoint_group", json!({"type": "subnet", "endpoints": ["<subnet>"]})),
        ("vpnservice", json!({"router_id": "<router>", "subnet_id": "<subnet>"})),
        ("ipsec_site_connection", connection),
    ]
}

pub struct Site {
    /// A manager of the project.
    owner: Client,
    /// As they were created, by kind or, for ports, by name.
    records: BTreeMap<&'static str, Value>,
}

impl Site {
    /// A routed network with three ports and a floating IP, and nothing of the plugins.
    async fn bare(cloud: &Cloud) -> Self {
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

    async fn add(&mut self, kind: &'static str) {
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

    fn path(&self, kind: &str) -> String {
        self.fill(path(kind, &self.records[kind]))
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        self.owner.send(method, &self.fill(path), self.fill(body)).await
    }

    /// The recipe's record, with these attributes changed.
    async fn post(&self, kind: &str, changes: Value) -> Answer {
        let mut sent = self.sent(kind);
        sent.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.send("POST", &collection(kind), json!({kind: sent})).await
    }

    async fn put(&self, kind: &str, changes: Value) -> Answer {
        self.send("PUT", &self.path(kind), json!({kind: changes})).await
    }

    async fn show(&self, kind: &str) -> Value {
        self.owner.get(&self.path(kind)).await.expect(200)[kind].take()
    }
}
