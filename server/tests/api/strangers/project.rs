//! A project with a record of every kind, and the requests that it can make about them.

use deuteron_topology::{Id, Model, Port, RecordRef};
use serde_json::{Value, json};

use super::document::Operation;
use crate::harness::*;
use crate::{features, site};

/// Each record's name, kind and attributes, in an order that works. `<name>` stands for a record's id.
/// A kind comes more than once where some of its fields count only beside certain others.
pub fn recipe() -> Vec<(&'static str, &'static str, Value)> {
    let subnet = |network: &str, cidr: &str| subnet_on(&json!({"id": network}), cidr, json!({}));
    let slaac = json!({"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"});
    let device = |network: &str, owner: &str| json!({"network_id": network, "device_owner": owner, "device_id": "<router>"});
    let grant = |kind: &str| json!({"object_type": kind, "object_id": format!("<{kind}>"), "action": "access_as_shared", "target_tenant": "friend"});
    let mut recipe = vec![
        ("network", "network", json!({})),
        ("subnet", "subnet", subnet("<network>", "10.20.0.0/24")),
        ("address_scope", "address_scope", json!({"ip_version": 4})),
        ("subnetpool", "subnetpool", json!({"prefixes": ["10.30.0.0/16"]})),
        ("side", "network", json!({})),
        ("side_subnet", "subnet", subnet("<side>", "10.30.0.0/24")),
        ("six", "network", json!({})),
        ("slaac", "subnet", subnet_on(&json!({"id": "<six>"}), "2001:db8::/64", slaac)),
        ("security_group", "security_group", json!({})),
        ("address_group", "address_group", json!({})),
        (
            "security_rule",
            "security_group_rule",
            json!({"security_group_id": "<security_group>", "direction": "ingress"}),
        ),
        ("router", "router", json!({"external_gateway_info": {"network_id": "<outside>"}})),
        ("web", "port", json!({"network_id": "<network>", "fixed_ips": [{"ip_address": "10.20.0.10"}]})),
        ("parent", "port", json!({"network_id": "<network>"})),
        ("child", "port", json!({"network_id": "<network>"})),
        (
            "on_shared_network",
            "port",
            json!({"network_id": "<shared>", "security_groups": ["<security_group>"]}),
        ),
        ("side_interface", "port", device("<side>", "network:router_interface")),
        (
            "interface",
            "port",
            json!({"network_id": "<network>", "device_owner": "network:router_interface", "device_id": "<router>", "fixed_ips": [{"ip_address": "10.20.0.1"}]}),
        ),
        ("like_a_gateway", "port", json!({"network_id": "<side>", "device_owner": "network:router_gateway"})),
        ("like_a_floatingip", "port", json!({"network_id": "<side>", "device_owner": "network:floatingip"})),
        ("floatingip", "floatingip", json!({"floating_network_id": "<outside>"})),
        ("bound", "floatingip", json!({"floating_network_id": "<outside>", "port_id": "<parent>"})),
        ("network_grant", "rbac_policy", grant("network")),
        ("group_grant", "rbac_policy", grant("security_group")),
    ];
    recipe.extend(site::recipe().into_iter().map(|(kind, sent)| (kind, kind, sent)));
    recipe.extend(features::ALL.iter().flat_map(|it| it.variants.clone()));
    recipe
}

/// What an action needs besides the field under test.
fn action_body(path: &str) -> Option<Value> {
    let (action, mut all) = (path.rsplit('/').next()?, features::ALL.iter().flat_map(|it| &it.action_bodies));
    all.find(|it| it.0 == action).map(|it| it.1.clone())
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub body: Value,
}

impl Request {
    pub fn new(method: &str, path: impl Into<String>, body: Value) -> Self {
        Self { method: method.into(), path: path.into(), body }
    }
}

#[derive(Clone)]
pub struct Sample {
    pub kind: &'static str,
    pub id: String,
}

pub struct Made {
    pub kind: &'static str,
    pub creation: Request,
    pub shown: Value,
}

impl Made {
    pub fn path(&self) -> String {
        format!("{}/{}", self.creation.path, id(&self.shown))
    }
}

pub struct Project {
    pub id: String,
    /// A member who is a manager too, as some features need.
    pub client: Client,
    pub made: Vec<Made>,
    names: Vec<(&'static str, String)>,
}

impl Project {
    pub fn new(cloud: &Cloud, common: &[(&'static str, String)]) -> Self {
        let id = Id::<()>::random().to_string();
        let client = cloud.member_of(&id).with_header("x-roles", "manager,member,reader");
        Self { id, client, made: Vec::new(), names: common.to_vec() }
    }

    pub async fn build(&mut self) {
        for (name, kind, sent) in recipe() {
            self.add(name, kind, &sent).await;
        }
    }

    pub async fn add(&mut self, name: &'static str, kind: &'static str, sent: &Value) {
        let creation = self.creation(kind, sent);
        let shown = self.client.send("POST", &creation.path, &creation.body).await.expect(201)[kind].take();
        self.names.push((name, id(&shown).into()));
        self.made.push(Made { kind, creation, shown });
    }

    pub fn creation(&self, kind: &str, sent: &Value) -> Request {
        Request::new("POST", self.fill(collection(kind)), self.fill(json!({kind: sent})).parse().unwrap())
    }

    fn fill(&self, text: impl ToString) -> String {
        self.names.iter().fold(text.to_string(), |text, (name, id)| text.replace(&format!("<{name}>"), id))
    }

    /// The operation on each record that it applies to, with a body that the server can work on.
    pub fn requests(&self, operation: &Operation) -> Vec<Request> {
        let mut paths = vec![String::new()];
        for step in operation.path.split('/') {
            let extend = |path: &String| {
                if !step.starts_with('{') {
                    return vec![format!("{path}/{step}")];
                }
                let inside = self.made.iter().filter(|it| it.creation.path == path[1..]);
                let all = Vec::from_iter(inside.map(|it| format!("/{}", it.path())));
                if all.is_empty() { vec![format!("{path}/{}", self.id)] } else { all }
            };
            paths = paths.iter().flat_map(extend).collect();
        }
        let requests = |path: &String| {
            let (method, path) = (&*operation.method, &path[1..]);
            let creations = self.made.iter().filter(|it| method == "POST" && it.creation.path == path);
            let creations = Vec::from_iter(creations.map(|it| it.creation.clone()));
            let action = action_body(path).filter(|_| method == "PUT");
            let body = match self.made.iter().find(|it| it.path() == path) {
                Some(Made { kind, .. }) => json!({*kind: {}}),
                None => action.map_or(json!({}), |body| self.fill(body).parse().unwrap()),
            };
            if creations.is_empty() { vec![Request::new(method, path, body)] } else { creations }
        };
        paths.iter().flat_map(requests).collect()
    }

    /// All that takes its records away: in some order, each succeeds or finds its record gone.
    pub fn removals(&self, model: &Model) -> Vec<Request> {
        self.made.iter().flat_map(|made| removals(made.kind, &made.path(), model)).collect()
    }

    /// Its own id, and that of one record of each sort among `records`: by kind, and by a port's owner.
    pub fn samples(&self, model: &Model, records: &[RecordRef]) -> Vec<Sample> {
        let sort = |record: &RecordRef| {
            let port = record.id::<Port>().and_then(|id| model.get(id));
            let project = model.stored(*record).and_then(|it| it.any_meta()).map(|meta| &meta.project_id);
            (record.kind, port.map(|port| &port.device_owner), project == Some(&self.id))
        };
        let place = |record: &RecordRef| self.names.iter().position(|(_, id)| *id == record.uuid.to_string());
        let mut records = records.to_vec();
        records.sort_by_cached_key(|record| (sort(record), place(record).unwrap_or(usize::MAX)));
        records.dedup_by_key(|record| sort(record));
        let ids = records.iter().map(|record| (record.kind.name, record.uuid.to_string()));
        let ids = ids.chain([("subnet", self.fill("<slaac>")), ("project", self.id.clone())]);
        ids.map(|(kind, id)| Sample { kind, id }).collect()
    }
}

/// What detaches the record at `path`, and then what deletes it.
pub fn removals(kind: &str, path: &str, model: &Model) -> Vec<Request> {
    let port = path.strip_prefix("ports/").and_then(|id| model.get::<Port>(id.parse().ok()?));
    let mut all = Vec::new();
    if let Some((port, router)) = port.zip(port.and_then(Port::interface_of)) {
        let path = format!("routers/{router}/remove_router_interface");
        all.push(Request::new("PUT", path, json!({"port_id": port.id})));
    }
    for (_, changes) in features::ALL.iter().flat_map(|it| &it.before_delete).filter(|it| it.0 == kind) {
        all.push(Request::new("PUT", path, json!({kind: changes})));
    }
    all.push(Request::new("DELETE", path, Value::Null));
    all
}
