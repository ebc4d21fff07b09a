//! Short ways to declare the commonest attributes.

use std::any::TypeId;

use deuteron_topology::Record;
use serde::Serialize;
use serde_json::Value as Json;

use super::input::Parsed;
use super::{Attribute, Scalar, Value, is_blank};
use crate::ApiError;

/// Attributes that are each one field of the record: stored, shown and searchable. A line is
/// `"name" => field: Scalar = parser`, then any of [`Attribute`]'s methods, such as `required`
/// or `reference<Port>`.
macro_rules! fields {
    ($record:ty: $($name:literal => $($field:ident).+ : $scalar:ident = $parse:expr $(, $method:ident $(<$kind:ty>)?)*;)+) => {[$(
        $crate::resource::Attribute::<$record>::stored(
            $crate::resource::Field::new($name, $parse),
            |record, value| record.$($field).+ = value,
        )
        .shown(|record, _| $crate::resource::Scalar::$scalar.show(&record.$($field).+))
        .searchable($crate::resource::Scalar::$scalar)
        $(.$method $(::<$kind>)?())*
    ),+]};
}
pub(crate) use fields;

impl Scalar {
    /// The serde form of `field`, as a value that filters of this type find.
    pub fn show(self, field: &impl Serialize) -> Value<'static> {
        match serde_json::to_value(field).unwrap_or_default() {
            Json::Bool(flag) => flag.into(),
            Json::Number(number) => number.as_i64().map_or(Value::Null, Value::Number),
            Json::String(text) => {
                self.matching(&text).ok().and_then(|mut all| all.pop()).unwrap_or(text.into())
            }
            _ => Value::Null,
        }
    }
}

impl<R: Record> Attribute<R> {
    /// An option that clients send, and that cannot take effect here. It is always `value`, and
    /// anything else but a blank is refused with the reason.
    pub fn fixed(name: &'static str, value: impl Into<Json>, reason: &'static str) -> Self {
        let (value, mut attribute) = (value.into(), Self::named(name));
        let (shown, scalar) = (value.clone(), if value.is_boolean() { Scalar::Bool } else { Scalar::Text });
        if value.is_array() {
            attribute = attribute.shown(move |_, _| Value::json(&shown));
            attribute.input_type = Some(TypeId::of::<Vec<String>>());
        } else {
            let scalar = if value.is_number() { Scalar::Number } else { scalar };
            attribute = attribute.shown(move |_, _| scalar.show(&shown)).searchable(scalar);
            attribute.input_type = Some(TypeId::of::<Json>());
        }
        attribute.parse = Some(Box::new(move |json| match *json == value || is_blank(json) {
            true => Ok(Box::new(()) as Parsed),
            false => Err(ApiError::invalid(format_args!("it can only be {value}, since {reason}."))),
        }));
        attribute
    }
}
