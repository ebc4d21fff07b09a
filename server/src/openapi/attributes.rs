//! A resource's three schemas: as it is shown, created and updated.

use std::any::TypeId;
use std::collections::BTreeSet;

use deuteron_topology::Route;
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::shape::{self, nullable};
use crate::resource::{AttributeInfo, Description, Object, Scalar};

pub(super) fn schemas(singular: &str, description: &Description, supplement: Option<&Object>) -> Object {
    let object = |schema: fn(&AttributeInfo, Option<&Json>) -> Json, has: fn(&AttributeInfo) -> bool| {
        let properties = description.attributes.iter().filter(|it| has(it));
        let properties =
            properties.map(|it| (it.name, schema(it, supplement.and_then(|all| all.get(it.name)))));
        json!({"type": "object", "properties": properties.collect::<Json>()})
    };
    // Nothing is required of an answer, since `fields` and the policy can leave anything out.
    let answer = object(shown, |it| it.is_shown);
    let mut create = object(sent, |it| it.input_type.is_some());
    let mut update = object(sent, |it| it.input_type.is_some() && !it.is_create_only);
    create["required"] =
        description.attributes.iter().filter(|it| it.is_required).map(|it| it.name).collect();
    (create["additionalProperties"], update["additionalProperties"]) = (false.into(), false.into());
    let name = shape::name_of(singular);
    Object::from_iter([(format!("{name}Create"), create), (format!("{name}Update"), update), (name, answer)])
}

fn shown(attribute: &AttributeInfo, supplement: Option<&Json>) -> Json {
    let may_be_null = match (attribute.input_type, attribute.scalar) {
        (Some(input), scalar) => attribute.takes_null && scalar.is_some() && input != TypeId::of::<String>(),
        (None, Some(Scalar::Id | Scalar::Address | Scalar::Prefix)) => attribute.name != "id",
        (None, _) => false,
    };
    let schema = match supplement {
        Some(shape) => shape::schema(shape),
        None if may_be_null => nullable(declared(attribute)),
        None => declared(attribute),
    };
    noted(schema, attribute.is_admin_readable, "By default, only admins see it.")
}

fn sent(attribute: &AttributeInfo, supplement: Option<&Json>) -> Json {
    let schema = match (supplement, attribute.scalar) {
        (Some(shape), _) => shape::schema(shape),
        (None, Some(Scalar::Digits)) => json!({"type": ["integer", "string"]}),
        (None, _) => declared(attribute),
    };
    let schema = if attribute.takes_null { nullable(schema) } else { schema };
    noted(schema, attribute.is_admin_writable, "By default, only admins set it.")
}

fn noted(mut schema: Json, applies: bool, note: &str) -> Json {
    if applies {
        schema["description"] = note.into();
    }
    schema
}

/// Derives a schema from the attribute's filter type, or else from its input type. With neither, any value is
/// allowed.
fn declared(attribute: &AttributeInfo) -> Json {
    let by_type = || {
        let known = [
            (TypeId::of::<String>(), json!("text")),
            (TypeId::of::<bool>(), json!("bool")),
            (TypeId::of::<u8>(), json!("number")),
            (TypeId::of::<u16>(), json!("number")),
            (TypeId::of::<u32>(), json!("number")),
            (TypeId::of::<i64>(), json!("number")),
            (TypeId::of::<Object>(), json!("object")),
            (TypeId::of::<Vec<String>>(), json!(["text"])),
            (TypeId::of::<BTreeSet<String>>(), json!(["text"])),
            (TypeId::of::<Vec<std::net::IpAddr>>(), json!(["address"])),
            (TypeId::of::<Vec<IpNet>>(), json!(["prefix"])),
            (TypeId::of::<BTreeSet<IpNet>>(), json!(["prefix"])),
            (TypeId::of::<Vec<Route>>(), json!(["Route"])),
        ];
        known.into_iter().find_map(|(known, shape)| (Some(known) == attribute.input_type).then_some(shape))
    };
    let shape = attribute.scalar.map(|scalar| <&str>::from(scalar).into()).or_else(by_type);
    shape::schema(&shape.unwrap_or_default())
}
