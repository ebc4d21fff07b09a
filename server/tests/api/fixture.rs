//! What a feature tells the tests that cover every feature.
//!
//! In paths and bodies, `<name>` stands for the id of an earlier record. Every test provides `network`,
//! `subnet`, `router`, `floatingip`, and the ports `web` (10.20.0.10), `parent` and `child`.

use serde_json::Value;

use crate::roles::Outcomes;

#[derive(Default)]
pub struct Fixture {
    /// Its name in `service_plugins`.
    pub service_plugin: &'static str,
    /// A path that answers `GET` only while the feature is enabled.
    pub probe: &'static str,
    /// One record of each kind, in an order in which they can be created.
    pub kinds: Vec<Kind>,
    /// The singular and the path of each collection that a member cannot use under the default settings.
    pub other_collections: &'static [(&'static str, &'static str)],
    /// Its routes besides the collections, and which roles may use each.
    pub routes: &'static [(&'static str, Outcomes)],
    /// Replacements for the parts of `routes` whose `*` is neither a record nor a project.
    pub route_examples: &'static [(&'static str, &'static str)],
    /// The body to send to `routes`, if an empty object will not do.
    pub route_body: Value,
    /// A kind of the core, and an attribute that the feature adds to it.
    pub added_attribute: Option<(&'static str, &'static str)>,
    /// The start of its paths, if clients may leave that out.
    pub optional_prefix: Option<&'static str>,
    /// The name, kind and attributes of more records, for fields that matter only beside certain others.
    pub variants: Vec<(&'static str, &'static str, Value)>,
    /// A valid body for each action that needs one, by the last segment of its path.
    pub action_bodies: Vec<(&'static str, Value)>,
    /// The kind, action, body, status and event type of each action that sends a notification.
    pub notified_actions: Vec<(&'static str, &'static str, Value, u16, &'static str)>,
    /// The update that a record of some kind needs before it can be deleted.
    pub before_delete: Vec<(&'static str, Value)>,
}

pub struct Kind {
    /// The singular, such as `port`.
    pub name: &'static str,
    pub collection: &'static str,
    /// Which roles may read, create, update and delete it.
    pub roles: [Outcomes; 4],
    pub attributes: Value,
    pub quota: Option<&'static str>,
}

impl Kind {
    /// Its quota has the same name.
    pub fn new(
        name: &'static str,
        collection: &'static str,
        roles: [Outcomes; 4],
        attributes: Value,
    ) -> Self {
        Self { name, collection, roles, attributes, quota: Some(name) }
    }

    pub fn quota(self, quota: Option<&'static str>) -> Self {
        Self { quota, ..self }
    }
}
