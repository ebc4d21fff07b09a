//! The checked values of a create or update request.

use std::any::Any;

use serde_json::Value as Json;

use crate::error::Result;

/// An attribute that clients may send: its name, and how JSON becomes its type.
pub struct Field<T> {
    pub name: &'static str,
    pub parse: fn(&Json) -> Result<T>,
}

impl<T> Field<T> {
    pub const fn new(name: &'static str, parse: fn(&Json) -> Result<T>) -> Self {
        Self { name, parse }
    }
}

pub(super) type Parsed = Box<dyn Any + Send>;

/// Typed values by field. A field that the client left out is absent; one sent as null is `Some(None)`.
#[derive(Default)]
pub struct Input {
    pub(super) values: Vec<(&'static str, Parsed)>,
    /// What the client set, for policy checks. It is `None` for input that a plugin built.
    pub(super) sent: Option<Vec<(&'static str, Json)>>,
}

impl Input {
    /// Builds the input with which a plugin creates or updates a record itself.
    pub fn with<T: Any + Send>(mut self, field: Field<T>, value: T) -> Self {
        self.values.push((field.name, Box::new(value)));
        self
    }

    pub fn get<T: Any>(&self, field: Field<T>) -> Option<&T> {
        self.find(field.name)?.downcast_ref()
    }

    pub fn has<T>(&self, field: Field<T>) -> bool {
        self.find(field.name).is_some()
    }

    pub fn is_from_client(&self) -> bool {
        self.sent.is_some()
    }

    /// Whether a client sent it, with no attribute at all.
    pub fn is_empty_request(&self) -> bool {
        self.sent.is_some() && self.values.is_empty()
    }

    /// The value of a nullable field, unless it is absent or null.
    pub fn non_null<T: Any>(&self, field: Field<Option<T>>) -> Option<&T> {
        self.get(field)?.as_ref()
    }

    pub(super) fn find(&self, name: &str) -> Option<&Parsed> {
        self.values.iter().find(|(field, _)| *field == name).map(|(_, value)| value)
    }
}
