//! Records for the tests of checks.

use std::sync::Arc;

use deuteron_ofcontroller::operator::SwitchHealth;
use deuteron_protocol::health::NodeHealth;
use deuteron_protocol::{Bridge, BridgeReport, DatapathId, NodeReport};
use deuteron_server::AgentState;
use deuteron_topology::{Binding, Id, Meta, Node, NodeBinding, Port, PortSecurity};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{CloudState, DoctorReport, Finding, findings};
use crate::Features;

/// An enabled record with the nil id, unless `fields` says otherwise.
pub fn record<T: DeserializeOwned>(mut fields: Value) -> T {
    let nil = uuid::Uuid::nil();
    let common = json!({"id": nil, "meta": Meta::default(), "key": 1, "admin_state_up": true, });
    for (name, value) in common.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    serde_json::from_value(fields).unwrap()
}

/// Healthy nodes with these names, whose agents and switches are connected.
pub fn cloud_of(hosts: &[&str]) -> CloudState {
    let mut cloud = CloudState::default();
    for (number, &host) in (1..).zip(hosts) {
        let (id, meta) = (Node::id_of(host), Meta { name: host.into(), ..Meta::default() });
        let node: Node = record(json!({"id": id, "meta": meta, "key": number, "facts": {
            "tunnel_types": [], "integration_bridge": "br-int", "datapath": "system", "gateway": false,
            "bridge_mappings": {},
        }}));
        let bridge = BridgeReport {
            role: Bridge::Integration,
            name: "br-int".into(),
            datapath_id: DatapathId(number),
            ports: Vec::new(),
        };
        let report: NodeReport = record(json!({"host": host, "facts": node.facts, "bridges": [bridge]}));
        cloud.reports.put(report).unwrap();
        cloud.model.put(node).unwrap();
        cloud.agents.insert(id, AgentState { health: Some(Default::default()), ..AgentState::default() });
        let switch = SwitchHealth {
            ports: Default::default(),
            refused: Vec::new(),
            is_incomplete: false,
            has_drifted: false,
        };
        cloud.switches.insert((id, Bridge::Integration), switch);
    }
    cloud
}

/// Puts a port on the nil network, and binds it unless `host` is empty.
pub fn bind(cloud: &mut CloudState, id: Id<Port>, host: &str, fixed_ips: Value) {
    let node_binding = (!host.is_empty()).then(|| NodeBinding { node: Node::id_of(host), slot: 1 });
    let port = json!({
        "id": id, "network": uuid::Uuid::nil(), "mac": "fa:16:3e:00:00:01", "fixed_ips": fixed_ips,
        "ip_allocation": "none", "status": "ACTIVE", "device_id": "", "device_owner": "", "extra_dhcp_opts": [],
        "binding": Binding { host: host.into(), node_binding, ..Binding::default() },
        "security": PortSecurity::default(), "dns_name": "",
    });
    cloud.model.put(record::<Port>(port)).unwrap();
}

pub fn health<'a>(cloud: &'a mut CloudState, host: &str) -> &'a mut NodeHealth {
    Arc::make_mut(cloud.agents.get_mut(&Node::id_of(host)).unwrap().health.as_mut().unwrap())
}

/// Neither its agent nor its switch answers any more.
pub fn kill(cloud: &mut CloudState, host: &str) {
    cloud.agents.remove(&Node::id_of(host));
    cloud.switches.remove(&(Node::id_of(host), Bridge::Integration));
}

/// What the doctor says while the database confirms its records.
pub fn told(cloud: &mut CloudState, features: Features) -> Vec<Finding> {
    cloud.latest = Some(cloud.model.clone());
    DoctorReport::from(findings(cloud, features)).findings
}
