//! Describes a declared resource, for the OpenAPI document.

use std::any::TypeId;

use deuteron_topology::Record;
use serde_json::Value as Json;

use super::attribute::Operation;
use super::{Attribute, Resource, Scalar};

pub(crate) struct Description {
    /// What follows the verb in the names of its policy rules.
    pub policy_name: &'static str,
    pub attributes: Vec<AttributeInfo>,
    /// The custom filters.
    pub filters: Vec<&'static str>,
    pub has_tags: bool,
}

pub(crate) struct AttributeInfo {
    pub name: &'static str,
    pub scalar: Option<Scalar>,
    /// What a client's value becomes, if clients can send one.
    pub input_type: Option<TypeId>,
    pub takes_null: bool,
    #[cfg(test)]
    pub is_list: bool,
    pub is_required: bool,
    pub is_create_only: bool,
    pub is_shown: bool,
    pub is_admin_writable: bool,
    pub is_admin_readable: bool,
}

pub(crate) trait Described {
    fn describe(&self) -> Description;
}

impl<R: Record> Described for Resource<R> {
    fn describe(&self) -> Description {
        let facts = |attribute: &Attribute<R>| AttributeInfo {
            name: attribute.name,
            scalar: attribute.scalar,
            input_type: attribute.input_type,
            takes_null: attribute.parse.as_ref().is_some_and(|parse| parse(&Json::Null).is_ok()),
            #[cfg(test)]
            is_list: attribute.input_type != Some(TypeId::of::<Json>())
                && attribute.parse.as_ref().is_some_and(|parse| parse(&Json::Array(Vec::new())).is_ok()),
            is_required: attribute.required,
            is_create_only: attribute.only_on == Some(Operation::Create),
            is_shown: attribute.show.is_some() && !attribute.hidden,
            is_admin_writable: attribute.is_admin_writable,
            is_admin_readable: attribute.is_admin_readable,
        };
        Description {
            policy_name: self.policy_name,
            attributes: self.attributes.iter().map(facts).collect(),
            filters: self.filters.iter().map(|(name, ..)| *name).collect(),
            has_tags: self.has_tags,
        }
    }
}
