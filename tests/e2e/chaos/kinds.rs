//! The kinds of record that a worker writes, and the records that stay for those to hang on.

use deuteron_tests::{Api, Record, Value, json, merged};

use super::NODES;

/// The plugins' records are kept out of the project with the tight quotas, since some bring ports.
const PLUGINS_PROJECT: &str = "grey";
const DESCRIBED: &[&str] = &["description"];
const SWITCHED: &[&str] = &["description", "admin_state_up"];

#[derive(Clone, Debug)]
pub struct Kind {
    pub name: &'static str,
    /// The collection, below `/v2.0`.
    pub path: String,
    /// What every new one is given.
    pub base: Value,
    /// The fields that only a client's write changes. Every write sets them all.
    pub written: &'static [&'static str],
    /// These get a number that no other record of the worker's has. Without a name, the first stands for it.
    pub numbered: &'static [&'static str],
    pub is_named: bool,
    /// A field whose value no two records may have at once.
    pub allotted: Option<&'static str>,
    /// All of the worker's ask for the same allotment, so a second is refused.
    pub is_contested: bool,
}

impl Kind {
    fn new(
        name: &'static str,
        path: impl Into<String>,
        written: &'static [&'static str],
        base: Value,
    ) -> Self {
        let path = path.into();
        Self { name, path, base, written, numbered: &[], is_named: true, allotted: None, is_contested: false }
    }

    fn allotting(self, field: &'static str) -> Self {
        Self { allotted: Some(field), ..self }
    }

    fn contesting(self, field: &'static str) -> Self {
        Self { is_contested: true, ..self.allotting(field) }
    }

    fn numbering(self, numbered: &'static [&'static str]) -> Self {
        Self { numbered, ..self }
    }

    fn nameless(self, numbered: &'static [&'static str]) -> Self {
        Self { is_named: false, ..self.numbering(numbered) }
    }

    /// What tells a record from all others, even if the answer that gave its id was lost.
    pub fn name_of(&self, record: &Value) -> String {
        if self.is_named {
            record["name"].as_str().unwrap().into()
        } else {
            record[self.numbered[0]].to_string()
        }
    }

    pub fn plural(&self) -> String {
        self.name.strip_suffix('y').map_or(format!("{}s", self.name), |stem| format!("{stem}ies"))
    }
}

pub fn core(project: &str) -> [Kind; 2] {
    let (base, bound) =
        (json!({"project_id": project}), &["description", "admin_state_up", "binding:host_id"]);
    [
        Kind::new("network", "networks", SWITCHED, base.clone()).allotting("provider:segmentation_id"),
        Kind::new("port", "ports", bound, base).allotting("fixed_ips"),
    ]
}

/// Every plugin works on one port, named `name`, so that the writes change flows. Returns that port too.
///
/// This lab has no gateway node to run a health monitor or a VPN service.
pub fn plugins(api: &Api, external: &Record, name: &str, number: usize) -> (Record, Vec<Kind>) {
    let api = api.in_project(PLUGINS_PROJECT);
    let network = api.create("network", json!({}));
    let subnet = api.subnet(&network, &format!("10.{}.0.0/16", 10 + number), json!({}));
    let router = api.create("router", json!({"external_gateway_info": {"network_id": external.id()}}));
    api.add_interface(&router, &subnet);
    let floating = api.create("floatingip", json!({"floating_network_id": external.id()}));
    let qos = api.create("policy", json!({"name": name}));
    let fields = json!({"name": name, "binding:host_id": NODES[number], "device_owner": "compute:nova", "qos_policy_id": qos.id()});
    let port = api.port(&network, fields);
    let address = &port["fixed_ips"][0]["ip_address"];
    let subport = api.port(&api.network("vxlan", "10.2.0.0/24"), json!({"name": format!("{name}-sub")}));
    let subport = json!({"port_id": subport.id(), "segmentation_type": "vlan", "segmentation_id": 100});
    let rule = api.create("firewall_rule", json!({"action": "allow"}));
    let policy = api.create("firewall_policy", json!({"firewall_rules": [rule.id()]}));
    let balancer = api.create("loadbalancer", json!({"vip_subnet_id": subnet.id()}));
    let pool_fields =
        json!({"loadbalancer_id": balancer.id(), "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"});
    let pool = api.create("pool", pool_fields.clone());
    let listener = json!({"loadbalancer_id": balancer.id(), "protocol": "TCP", "default_pool_id": pool.id()});
    api.create("listener", merged(listener.clone(), json!({"protocol_port": 80})));

    let owned = |name, path: &str, written, base| {
        Kind::new(name, path, written, merged(base, json!({"project_id": PLUGINS_PROJECT})))
    };
    let limits = format!("qos/policies/{}/bandwidth_limit_rules", qos.id());
    let forwardings = format!("floatingips/{}/port_forwardings", floating.id());
    let forwarding =
        json!({"protocol": "tcp", "internal_port_id": port.id(), "internal_ip_address": address});
    let firewall = json!({"ports": [port.id()], "ingress_firewall_policy_id": policy.id()});
    let members = format!("lbaas/pools/{}/members", pool.id());
    let enabled = &["description", "enabled"];
    let kinds = vec![
        owned("policy", "qos/policies", DESCRIBED, json!({})),
        Kind::new("bandwidth_limit_rule", limits, &["max_kbps"], json!({}))
            .nameless(&["max_burst_kbps"])
            .contesting("direction"),
        owned("trunk", "trunks", DESCRIBED, json!({"port_id": port.id(), "sub_ports": [subport]}))
            .contesting("port_id"),
        Kind::new("port_forwarding", forwardings, DESCRIBED, forwarding)
            .nameless(&["external_port", "internal_port"]),
        owned("firewall_rule", "fwaas/firewall_rules", enabled, json!({"action": "deny"})),
        owned(
            "firewall_policy",
            "fwaas/firewall_policies",
            DESCRIBED,
            json!({"firewall_rules": [rule.id()]}),
        ),
        owned("firewall_group", "fwaas/firewall_groups", SWITCHED, firewall).contesting("ports"),
        owned("log", "log/logs", enabled, json!({"resource_type": "security_group", "target_id": port.id()})),
        owned("loadbalancer", "lbaas/loadbalancers", SWITCHED, json!({"vip_subnet_id": subnet.id()}))
            .allotting("vip_address"),
        owned("listener", "lbaas/listeners", SWITCHED, listener).numbering(&["protocol_port"]),
        owned("pool", "lbaas/pools", SWITCHED, pool_fields),
        Kind::new("member", members, &["weight", "admin_state_up"], json!({"address": address}))
            .numbering(&["protocol_port"]),
        owned("ikepolicy", "vpn/ikepolicies", DESCRIBED, json!({})),
        owned("ipsecpolicy", "vpn/ipsecpolicies", DESCRIBED, json!({})),
        owned(
            "endpoint_group",
            "vpn/endpoint-groups",
            DESCRIBED,
            json!({"type": "subnet", "endpoints": [subnet.id()]}),
        ),
    ];
    (port, kinds)
}
