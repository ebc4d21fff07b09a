//! Creates a record as another server showed it, by the rules of the API.

use std::any::TypeId;

use deuteron_topology::{Id, Record};
use serde_json::Value as Json;
use uuid::Uuid;

use super::Object;
use super::attribute::Operation;
use super::seed::Seeded;
use super::{Resource, Transaction};
use crate::error::{ApiError, Result};

/// Imports one item of a list that is not a collection of records, and returns the keys that it omitted.
pub type ImportItem = dyn Fn(&mut Transaction, &Object) -> Result<Vec<String>> + Send + Sync;

/// A [`Resource`] as an import sees it.
pub(crate) trait Importable {
    /// Whether clients create these. Others, such as agents, come into being by themselves.
    fn is_created_by_clients(&self) -> bool;

    /// Whether reading its list can make records, of other collections too.
    fn creates_default_on_list(&self) -> bool;

    /// For a collection below another's records: the attribute that takes the parent's id.
    fn parent_attribute(&self) -> Option<&'static str>;

    fn translate(&self, original: &mut Object);

    /// The ids that creating the record may look up.
    fn references(&self, original: &Object) -> Vec<Uuid>;

    /// Runs first if the import has this list, even an empty one.
    fn prepare_import(&self, tx: &mut Transaction) -> Result<()>;

    fn import(&self, tx: &mut Transaction, id: Uuid, original: &Object) -> Result<()>;

    /// The attributes whose values the imported record does not have.
    fn differences<'o>(&self, tx: &Transaction, id: Uuid, original: &'o Object) -> Vec<&'o str>;
}

impl<R: Record> Importable for Resource<R> {
    fn is_created_by_clients(&self) -> bool {
        self.blank.is_some()
    }

    fn creates_default_on_list(&self) -> bool {
        self.project_default.is_some()
    }

    fn parent_attribute(&self) -> Option<&'static str> {
        self.nesting.as_ref().map(|nesting| nesting.attribute)
    }

    fn translate(&self, original: &mut Object) {
        self.translation.iter().for_each(|translate| translate(original));
    }

    fn references(&self, original: &Object) -> Vec<Uuid> {
        let mut ids = Vec::new();
        // Free text, such as a port's device_id, is never looked up.
        let is_typed = |name: &str| {
            self.attribute(name).and_then(|it| it.input_type).is_some_and(|it| it != TypeId::of::<String>())
        };
        original.iter().filter(|(name, _)| is_typed(name)).for_each(|(_, value)| find_ids(value, &mut ids));
        ids
    }

    fn prepare_import(&self, tx: &mut Transaction) -> Result<()> {
        self.seeds.map_or(Ok(()), |_| tx.put(Seeded::of::<R>()))
    }

    fn import(&self, tx: &mut Transaction, id: Uuid, original: &Object) -> Result<()> {
        let id = Id::<R>::new(id);
        if tx.model().get(id).is_some() {
            return Err(ApiError::conflict("Conflict", "It exists here already."));
        }
        // Servers show null for many attributes that do not accept null as input.
        let is_settable = |name: &str, value: &Json| {
            let parse = self.attribute(name).and_then(|attribute| attribute.parse.as_ref());
            parse.is_some_and(|parse| !value.is_null() || parse(value).is_ok())
        };
        let settable = original.iter().filter(|(name, value)| is_settable(name, value));
        let body = settable.map(|(name, value)| (name.clone(), value.clone())).collect();
        let mut input = self.parse(&Json::Object(body), Operation::Create)?;
        input.sent = None;
        match tx.create_with(&input, |record: &mut R| record.set_id(id))? {
            created if created == id => Ok(()),
            _ => Err(ApiError::invalid("Records of this kind cannot be given an id.")),
        }
    }

    fn differences<'o>(&self, tx: &Transaction, id: Uuid, original: &'o Object) -> Vec<&'o str> {
        let Some(record) = tx.model().get(Id::<R>::new(id)) else { return Vec::new() };
        let mut text = Vec::new();
        let mut differs = |name: &str, theirs: &Json| {
            let Some((attribute, show)) = self.attribute(name).and_then(|it| Some((it, it.show.as_ref()?)))
            else {
                return !is_blank(theirs);
            };
            text.clear();
            // No project is looking, so only what is shared with all shows as shared.
            show(record, tx.model(), "").write(&mut text);
            let ours = serde_json::from_slice(&text).unwrap_or_default();
            match attribute.parse {
                Some(_) => !is_equivalent(&ours, theirs),
                // Each server computes a read-only value itself. Only a missing one shows that something was
                // lost.
                None => is_blank(&ours) && !is_blank(theirs),
            }
        };
        original.iter().filter(|(name, value)| differs(name, value)).map(|(name, _)| name.as_str()).collect()
    }
}

fn find_ids(json: &Json, ids: &mut Vec<Uuid>) {
    match json {
        Json::String(text) => ids.extend(Uuid::try_parse(text)),
        Json::Array(items) => items.iter().for_each(|item| find_ids(item, ids)),
        Json::Object(map) => map.values().for_each(|item| find_ids(item, ids)),
        _ => {}
    }
}

/// Whether the value is null, false or empty.
pub(crate) fn is_blank(json: &Json) -> bool {
    match json {
        Json::Null | Json::Bool(false) => true,
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.is_empty(),
        Json::Object(map) => map.is_empty(),
        Json::Bool(true) | Json::Number(_) => false,
    }
}

/// Compares two values, ignoring the order of lists, numbers written as strings, and differences between
/// empty values.
fn is_equivalent(ours: &Json, theirs: &Json) -> bool {
    match (ours, theirs) {
        _ if ours == theirs => true,
        (Json::Array(ours), Json::Array(theirs)) => {
            ours.len() == theirs.len()
                && theirs.iter().all(|item| ours.iter().any(|own| is_equivalent(own, item)))
        }
        (Json::Object(ours), Json::Object(theirs)) => {
            theirs.iter().all(|(key, value)| is_equivalent(ours.get(key).unwrap_or(&Json::Null), value))
        }
        (Json::String(text), Json::Number(number)) | (Json::Number(number), Json::String(text)) => {
            text.parse().ok().as_ref() == Some(number)
        }
        _ => is_blank(ours) && is_blank(theirs),
    }
}
