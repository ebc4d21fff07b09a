//! The requests that the OpenAPI document describes, and the places in them that can hold an id.

use serde_json::{Value, json};

use crate::harness::Client;

pub struct Operation {
    pub method: String,
    /// Below `/v2.0/`, such as `ports/{id}`.
    pub path: String,
    /// JSON pointers to every text in the body that could be a UUID.
    pub fields: Vec<String>,
    /// Each such query parameter, and whether it can be repeated.
    pub parameters: Vec<(String, bool)>,
}

pub async fn operations(client: &Client) -> Vec<Operation> {
    let document = client.get("openapi.json").await.expect(200);
    let mut operations = Vec::new();
    for (path, methods) in entries(&document["paths"]) {
        for (method, described) in entries(methods) {
            let body = &described["requestBody"]["content"]["application/json"]["schema"];
            let in_query =
                described["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query");
            let parameters = in_query.filter(|it| !fields(&document, &it["schema"], "").is_empty());
            operations.push(Operation {
                method: method.to_uppercase(),
                path: path[1..].into(),
                fields: if body.is_null() { Vec::new() } else { fields(&document, body, "") },
                parameters: parameters
                    .map(|it| (it["name"].as_str().unwrap().into(), it["schema"]["type"] == "array"))
                    .collect(),
            });
        }
    }
    operations
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn fields(document: &Value, schema: &Value, at: &str) -> Vec<String> {
    if let Some(name) = schema["$ref"].as_str() {
        return fields(document, document.pointer(&name[1..]).unwrap(), at);
    }
    if let Some(choices) = schema["anyOf"].as_array() {
        return choices.iter().flat_map(|it| fields(document, it, at)).collect();
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("array") => fields(document, &schema["items"], &format!("{at}/0")),
        Some("object") if schema["properties"].is_null() => vec![format!("{at}/id")],
        Some("object") => entries(&schema["properties"])
            .flat_map(|(name, it)| fields(document, it, &format!("{at}/{name}")))
            .collect(),
        Some("string") | None
            if schema["enum"].is_null() && schema.get("format").is_none_or(|it| it == "uuid") =>
        {
            vec![at.into()]
        }
        _ => Vec::new(),
    }
}

/// The body with `text` at the pointer, which need not exist yet.
pub fn with(body: &Value, pointer: &str, text: &str) -> Value {
    let mut body = body.clone();
    let place = pointer.split('/').skip(1).fold(&mut body, |place, step| {
        if step != "0" {
            return &mut place[step];
        }
        if place.get(0).is_none() {
            *place = json!([null]);
        }
        &mut place[0]
    });
    *place = text.into();
    body
}
