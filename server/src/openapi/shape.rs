//! A short notation for JSON Schema.
//!
//! | Shape | Means |
//! | --- | --- |
//! | `text`, `bool`, `number`, `decimal`, `digits`, `id`, `mac`, `address`, `prefix`, `prefixes`, `time`, `object` | A value of that type |
//! | `a\|b` | One of these words |
//! | `Name` | The schema of that name, such as a resource's |
//! | any of those with `?` | That, or null |
//! | `[SHAPE]` | A list |
//! | `{key: SHAPE}` | An object. The key `*` stands for all others. |

use serde_json::{Value as Json, json};
use yaml_rust2::Yaml;

use crate::resource::Object;

/// Anything that is not well formed gives null.
pub(super) fn read(yaml: &str) -> Json {
    fn convert(yaml: &Yaml) -> Json {
        match yaml {
            Yaml::String(text) => text.as_str().into(),
            Yaml::Integer(number) => (*number).into(),
            Yaml::Array(items) => items.iter().map(convert).collect(),
            Yaml::Hash(map) => {
                map.iter().map(|(key, it)| (key.as_str().unwrap_or("?"), convert(it))).collect()
            }
            _ => Json::Null,
        }
    }
    crate::yaml::load(yaml).unwrap_or_default().first().map_or(Json::Null, convert)
}

/// `security_group` gives `SecurityGroup`.
pub(super) fn name_of(singular: &str) -> String {
    let capitalize =
        |(index, letter): (usize, char)| if index == 0 { letter.to_ascii_uppercase() } else { letter };
    singular.split('_').flat_map(|word| word.chars().enumerate().map(capitalize)).collect()
}

pub(super) fn schema(shape: &Json) -> Json {
    match shape {
        Json::String(word) => {
            word.strip_suffix('?').map_or_else(|| of_word(word), |it| nullable(of_word(it)))
        }
        Json::Array(items) => json!({"type": "array", "items": items.first().map_or(json!({}), schema)}),
        Json::Object(map) => {
            let mut properties: Object = map.iter().map(|(key, it)| (key.clone(), schema(it))).collect();
            match properties.remove("*") {
                Some(others) => {
                    json!({"type": "object", "properties": properties, "additionalProperties": others})
                }
                None => json!({"type": "object", "properties": properties}),
            }
        }
        _ => json!({}),
    }
}

fn of_word(word: &str) -> Json {
    let formatted = |format| json!({"type": "string", "format": format});
    match word {
        "text" => json!({"type": "string"}),
        "bool" => json!({"type": "boolean"}),
        "number" => json!({"type": "integer"}),
        "decimal" => json!({"type": "number"}),
        "prefixes" => json!({"type": "array", "items": formatted("cidr")}),
        "object" => json!({"type": "object"}),
        "digits" => json!({"type": "string", "pattern": "^[0-9]+$"}),
        "id" => formatted("uuid"),
        "mac" => formatted("mac-address"),
        "address" => formatted("ip-address"),
        "prefix" => formatted("cidr"),
        "time" => formatted("date-time"),
        _ if word.contains('|') => json!({"type": "string", "enum": word.split('|').collect::<Vec<_>>()}),
        _ => json!({"$ref": format!("#/components/schemas/{word}")}),
    }
}

pub(super) fn nullable(mut schema: Json) -> Json {
    if schema.get("$ref").is_some() {
        return json!({"anyOf": [schema, {"type": "null"}]});
    }
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = json!([kind, "null"]);
        schema
            .get_mut("enum")
            .and_then(Json::as_array_mut)
            .into_iter()
            .for_each(|words| words.push(Json::Null));
    }
    schema
}
