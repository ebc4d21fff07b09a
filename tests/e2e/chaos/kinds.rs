//! The kinds of record that a worker writes, and the fixed records that those refer to.

use std::ops::Range;

use deuteron_tests::{Api, Record, Value, json, merged};

use super::NODES;

/// The features' records are kept out of the project with the tight quotas, since some bring ports.
const FEATURES_PROJECT: &str = "grey";
pub const DESCRIBED: &[&str] = &["description"];
pub const ENABLED: &[&str] = &["description", "enabled"];
pub const SWITCHED: &[&str] = &["description", "admin_state_up"];

#[derive(Clone, Debug, Default)]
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
    pub allocated: Option<&'static str>,
    /// All of the worker's ask for the same allocation, so a second is refused.
    pub is_contested: bool,
    /// Further fields that the server sets once.
    kept: &'static [&'static str],
    /// A written field that takes a number, and its values.
    pub range: Option<(&'static str, Range<u32>)>,
    /// The type of the error with which a deletion may be refused.
    pub deletion_error: Option<&'static str>,
}

impl Kind {
    pub fn new(
        name: &'static str,
        path: impl Into<String>,
        written: &'static [&'static str],
        base: Value,
    ) -> Self {
        Self { name, path: path.into(), base, written, is_named: true, ..Self::default() }
    }

    /// For a kind whose records name their project.
    pub fn owned(name: &'static str, path: &str, written: &'static [&'static str], base: Value) -> Self {
        Self::new(name, path, written, merged(base, json!({"project_id": FEATURES_PROJECT})))
    }

    pub fn allocating(self, field: &'static str) -> Self {
        Self { allocated: Some(field), ..self }
    }

    pub fn contesting(self, field: &'static str) -> Self {
        Self { is_contested: true, ..self.allocating(field) }
    }

    pub fn numbering(self, numbered: &'static [&'static str]) -> Self {
        Self { numbered, ..self }
    }

    pub fn nameless(self, numbered: &'static [&'static str]) -> Self {
        Self { is_named: false, ..self.numbering(numbered) }
    }

    pub fn keeping(self, kept: &'static [&'static str]) -> Self {
        Self { kept, ..self }
    }

    pub fn with_range(self, field: &'static str, range: Range<u32>) -> Self {
        Self { range: Some((field, range)), ..self }
    }

    pub fn refusing_deletion(self, error: &'static str) -> Self {
        Self { deletion_error: Some(error), ..self }
    }

    /// The fields that keep their first values.
    pub fn constant_fields(&self) -> Vec<&str> {
        let given = self.base.as_object().unwrap().keys().map(String::as_str);
        given.chain(["id"]).chain(self.allocated).chain([self.kept, self.numbered].concat()).collect()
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
        Kind::new("network", "networks", SWITCHED, base.clone()).allocating("provider:segmentation_id"),
        Kind::new("port", "ports", bound, base).allocating("fixed_ips").keeping(&["mac_address"]),
    ]
}

/// The records on which every feature works, so that its writes change flows.
pub struct Fixture<'a> {
    pub api: Api,
    pub external: &'a Record,
    /// Behind a router with a gateway.
    pub subnet: Record,
    /// On that subnet, and bound.
    pub port: Record,
}

impl<'a> Fixture<'a> {
    /// For the worker with this number. The port is named `name`.
    pub fn create(api: &Api, external: &'a Record, name: &str, number: usize) -> Self {
        let api = api.in_project(FEATURES_PROJECT);
        let network = api.create("network", json!({}));
        let subnet = api.subnet(&network, &format!("10.{}.0.0/16", 10 + number), json!({}));
        let router = api.create("router", json!({"external_gateway_info": {"network_id": external.id()}}));
        api.add_interface(&router, &subnet);
        let fields = json!({"name": name, "binding:host_id": NODES[number], "device_owner": "compute:nova"});
        Self { port: api.port(&network, fields), api, external, subnet }
    }
}
