//! The Neutron API, as a client sees it.

use std::ops::Index;
use std::sync::{Arc, OnceLock};

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::{TIMEOUT, wait_for};

const BULK: usize = 1000;

/// A resource as the API last showed it.
#[derive(Clone, Debug)]
pub struct Record {
    kind: &'static str,
    collection: String,
    fields: Value,
}

impl Record {
    pub fn id(&self) -> &str {
        self.text("id")
    }

    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_else(|| panic!("{field} is not text in {self:?}"))
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection, self.id())
    }

    fn as_in(&self, mut answer: Value) -> Self {
        Self { kind: self.kind, collection: self.collection.clone(), fields: answer[self.kind].take() }
    }
}

impl Index<&str> for Record {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.fields[field]
    }
}

fn plural(kind: &str) -> String {
    kind.strip_suffix("policy").map_or_else(|| format!("{kind}s"), |stem| format!("{stem}policies"))
}

fn collection(kind: &str) -> String {
    let plural = plural(kind);
    match kind {
        "policy" => format!("/v2.0/qos/{plural}"),
        "firewall_group" | "firewall_policy" | "firewall_rule" => format!("/v2.0/fwaas/{plural}"),
        "log" => format!("/v2.0/log/{plural}"),
        "loadbalancer" | "listener" | "pool" | "healthmonitor" | "l7policy" => {
            format!("/v2.0/lbaas/{plural}")
        }
        "ikepolicy" | "ipsecpolicy" | "vpnservice" | "endpoint_group" | "ipsec_site_connection" => {
            format!("/v2.0/vpn/{}", plural.replace('_', "-"))
        }
        _ => format!("/v2.0/{}", plural.replace('_', "-")),
    }
}

/// `base`, with the members of `changes` laid over it.
pub fn merged(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    pub url: String,
    /// The headers that say who calls.
    caller: Vec<(&'static str, String)>,
    open_group: Arc<OnceLock<Record>>,
}

impl Api {
    /// An administrator's client.
    pub fn new(url: String) -> Self {
        Self {
            client: deuteron_lab::plain_http().timeout(TIMEOUT).build().unwrap(),
            url,
            caller: Vec::new(),
            open_group: Arc::default(),
        }
    }

    /// The same, with its records in another project.
    pub fn in_project(&self, project: &str) -> Self {
        self.called_by(vec![("X-Project-Id", project.into()), ("X-Roles", "admin".into())])
    }

    /// The same, as one who has only that role in the project.
    pub fn with_role(&self, project: &str, role: &str) -> Self {
        self.called_by(vec![("X-Project-Id", project.into()), ("X-Roles", role.into())])
    }

    /// The same, for a server behind Keystone.
    pub fn with_token(&self, token: &str) -> Self {
        self.called_by(vec![("X-Auth-Token", token.into())])
    }

    fn called_by(&self, caller: Vec<(&'static str, String)>) -> Self {
        Self { caller, open_group: Arc::default(), ..self.clone() }
    }

    /// Returns the status, and the body or null.
    #[track_caller]
    pub fn request(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let mut request = self.client.request(method, format!("{}{path}", self.url));
        for (name, value) in &self.caller {
            request = request.header(*name, value);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().unwrap();
        (response.status().as_u16(), response.json().unwrap_or_default())
    }

    /// Asserts the status, and returns the body or null.
    #[track_caller]
    pub fn expect(&self, status: u16, method: Method, path: &str, body: Option<Value>) -> Value {
        let (actual, answer) = self.request(method.clone(), path, body);
        assert_eq!(actual, status, "{method} {path}: {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect(200, Method::GET, path, None)
    }

    #[track_caller]
    pub fn create(&self, kind: &'static str, fields: Value) -> Record {
        self.create_at(collection(kind), kind, fields)
    }

    /// For kinds whose path lies under another record's, such as a pool's `member`.
    #[track_caller]
    pub fn create_in(&self, parent: &Record, kind: &'static str, fields: Value) -> Record {
        self.create_at(format!("{}/{}", parent.path(), plural(kind)), kind, fields)
    }

    /// For kinds whose path does not follow from their name.
    #[track_caller]
    pub fn create_at(&self, collection: impl Into<String>, kind: &'static str, fields: Value) -> Record {
        let collection = collection.into();
        let mut answer = self.expect(201, Method::POST, &collection, Some(json!({kind: fields})));
        Record { kind, collection, fields: answer[kind].take() }
    }

    /// An action such as `add_subports`. Returns the whole answer.
    #[track_caller]
    pub fn act(&self, record: &Record, action: &str, body: Value) -> Value {
        self.expect(200, Method::PUT, &format!("{}/{action}", record.path()), Some(body))
    }

    /// By bulk requests.
    #[track_caller]
    pub fn create_all(&self, kind: &'static str, all: impl IntoIterator<Item = Value>) -> Vec<Record> {
        let (plural, mut records) = (plural(kind), Vec::new());
        for some in Vec::from_iter(all).chunks(BULK) {
            let mut answer = self.expect(201, Method::POST, &collection(kind), Some(json!({&plural: some})));
            let made = answer[&plural].as_array_mut().unwrap().drain(..);
            records.extend(made.map(|fields| Record { kind, collection: collection(kind), fields }));
        }
        records
    }

    /// Returns when every connected switch has confirmed all that was written before.
    #[track_caller]
    pub fn synchronise(&self) {
        let answer = self.get(&format!("/deuteron/v1/sync?seconds={}", TIMEOUT.as_secs() - 1));
        assert_eq!(answer["confirmed"], true, "{answer}");
    }

    #[track_caller]
    pub fn join_token(&self, host: &str) -> String {
        let request = json!({"host": host, "seconds": 3600});
        let answer = self.expect(200, Method::POST, "/deuteron/v1/join-tokens", Some(request));
        answer["token"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn list(&self, kind: &'static str) -> Vec<Record> {
        let answer = self.get(&collection(kind));
        let all = answer[plural(kind)].as_array().unwrap();
        all.iter()
            .map(|fields| Record { kind, collection: collection(kind), fields: fields.clone() })
            .collect()
    }

    #[track_caller]
    pub fn show(&self, record: &Record) -> Record {
        record.as_in(self.get(&record.path()))
    }

    #[track_caller]
    pub fn update(&self, record: &Record, changes: Value) -> Record {
        record.as_in(self.expect(200, Method::PUT, &record.path(), Some(json!({record.kind: changes}))))
    }

    #[track_caller]
    pub fn delete(&self, record: &Record) {
        self.expect(204, Method::DELETE, &record.path(), None);
    }

    #[track_caller]
    pub fn wait_for_status(&self, record: &Record, status: &str) {
        wait_for(|| self.show(record)["status"].clone(), status);
    }

    /// A network of one type with one subnet. Flat and VLAN networks are on `physnet1`.
    #[track_caller]
    pub fn network(&self, network_type: &str, cidr: &str) -> Record {
        let mut fields = json!({"provider:network_type": network_type});
        if ["flat", "vlan"].contains(&network_type) {
            fields["provider:physical_network"] = "physnet1".into();
        }
        let network = self.create("network", fields);
        self.subnet(&network, cidr, json!({}));
        network
    }

    #[track_caller]
    pub fn subnet(&self, network: &Record, cidr: &str, fields: Value) -> Record {
        let version = if cidr.contains(':') { 6 } else { 4 };
        let base = json!({"network_id": network.id(), "cidr": cidr, "ip_version": version});
        self.create("subnet", merged(base, fields))
    }

    #[track_caller]
    pub fn add_interface(&self, router: &Record, subnet: &Record) {
        self.act(router, "add_router_interface", json!({"subnet_id": subnet.id()}));
    }

    /// An ingress rule for IPv4, unless `fields` says otherwise.
    #[track_caller]
    pub fn rule(&self, group: &Record, fields: Value) -> Record {
        let base = json!({"security_group_id": group.id(), "direction": "ingress"});
        self.create("security_group_rule", merged(base, fields))
    }

    /// A security group that allows everything.
    pub fn open_group(&self) -> &Record {
        self.open_group.get_or_init(|| {
            let group = self.create("security_group", json!({"name": "open"}));
            for ethertype in ["IPv4", "IPv6"] {
                self.rule(&group, json!({"ethertype": ethertype}));
            }
            group
        })
    }

    /// A port with port security is in the open group, unless `fields` names its groups.
    #[track_caller]
    pub fn port(&self, network: &Record, fields: Value) -> Record {
        let mut base = json!({"network_id": network.id()});
        let is_secured = fields.get("port_security_enabled").unwrap_or(&network["port_security_enabled"])
            == true
            && !fields["device_owner"].as_str().is_some_and(|owner| owner.starts_with("network:"));
        if is_secured && fields.get("security_groups").is_none() {
            base["security_groups"] = json!([self.open_group().id()]);
        }
        self.create("port", merged(base, fields))
    }
}
