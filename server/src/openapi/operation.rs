//! One method on one path. A route is written as `GET quotas/{project_id}`.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::shape::schema;
use crate::resource::Object;

/// Bodies and parameters are [shapes](super::shape).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Operation {
    pub summary: String,
    pub query: Object,
    pub body: Option<Json>,
    /// 200, or with no answer 204, unless it is given.
    pub status: Option<u16>,
    pub answer: Option<Json>,
    /// Whether it takes `If-Match`.
    #[serde(skip)]
    pub is_conditional: bool,
}

#[derive(Default)]
pub(super) struct Paths(pub Object);

impl Paths {
    pub fn add(&mut self, route: &str, operation: &Operation) {
        let (method, path) = route.split_once(' ').unwrap_or((route, ""));
        let method = method.to_lowercase();
        let in_path = path
            .split('/')
            .filter_map(parameter)
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let in_query = operation
            .query
            .iter()
            .map(|(name, shape)| json!({"name": name, "in": "query", "schema": schema(shape)}));
        let condition = operation.is_conditional.then(|| {
            json!({"name": "If-Match", "in": "header", "schema": {"type": "string", "examples": ["revision_number=1"]}})
        });
        let content = |shape| json!({"application/json": {"schema": schema(shape)}});
        let status = match (operation.status, &operation.answer) {
            (Some(status), _) => status.to_string(),
            (None, Some(_)) => "200".into(),
            (None, None) if operation.summary.is_empty() => "2XX".into(),
            (None, None) => "204".into(),
        };
        let words = path.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        let error = json!("Error");
        let mut described = json!({
            "operationId": std::iter::once(&*method).chain(words).collect::<Vec<_>>().join("_"),
            "summary": operation.summary,
            "tags": [path.split('/').find(|first| !first.is_empty()).unwrap_or("collections")],
            "parameters": in_path.chain(in_query).chain(condition).collect::<Vec<_>>(),
            "responses": {
                &status: {"description": "Done."},
                "default": {"description": "Refused or failed.", "content": content(&error)},
            },
        });
        if let Some(answer) = &operation.answer {
            described["responses"][&status]["content"] = content(answer);
        }
        if let Some(body) = &operation.body {
            described["requestBody"] = json!({"required": true, "content": content(body)});
        }
        self.0.entry(format!("/{path}")).or_insert(Json::Null)[method] = described;
    }
}

fn parameter(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// The route as the registry spells it, with `*` for each parameter.
pub(super) fn without_names(route: &str) -> String {
    route.split('/').map(|segment| parameter(segment).map_or(segment, |_| "*")).collect::<Vec<_>>().join("/")
}

pub(super) fn with_names(route: &str) -> String {
    let name = |(index, segment): (usize, &str)| match (segment, index) {
        ("*", 1) => "{id}".into(),
        ("*", _) => format!("{{id{index}}}"),
        _ => segment.to_owned(),
    };
    route.split('/').enumerate().map(name).collect::<Vec<_>>().join("/")
}
