//! Records for the tests of checks.

use deuteron_topology::Meta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An enabled record with the nil id, unless `fields` says otherwise.
pub fn record<T: DeserializeOwned>(mut fields: Value) -> T {
    let nil = uuid::Uuid::nil();
    let common = json!({"id": nil, "meta": Meta::default(), "key": 1, "admin_state_up": true, });
    for (name, value) in common.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    serde_json::from_value(fields).unwrap()
}
