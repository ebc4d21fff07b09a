//! The operations that every declared resource has.

use serde_json::{Value as Json, json};

use super::operation::{Operation, Paths};
use super::shape;
use crate::resource::{Description, Endpoint, Names, Object};

pub(super) fn add(paths: &mut Paths, endpoint: &dyn Endpoint, description: &Description) {
    let Names { path, singular, plural, .. } = endpoint.names();
    let path = path.replace('*', &format!("{{{}}}", endpoint.parent_attribute().unwrap_or_default()));
    let (name, one) = (shape::name_of(singular), format!("{path}/{{id}}"));
    let [create, update] = ["Create", "Update"].map(|verb| format!("{name}{verb}"));
    let fields = Object::from_iter([("fields".into(), json!(["text"]))]);

    let page = json!({plural: [name], format!("{plural}_links"): ["Link"]});
    let list =
        Operation { query: list_parameters(description), ..read(format!("List {plural}"), Some(page)) };
    paths.add(&format!("GET {path}"), &list);
    if endpoint.is_created_by_clients() {
        let operation = Operation {
            summary: format!("Create one {singular}, or several {plural}"),
            body: Some(json!({singular: create, plural: [create]})),
            status: Some(201),
            answer: Some(json!({singular: name, plural: [name]})),
            ..Operation::default()
        };
        paths.add(&format!("POST {path}"), &operation);
    }
    let record = || Some(json!({singular: name}));
    paths.add(
        &format!("GET {one}"),
        &Operation { query: fields, ..read(format!("Show one {singular}"), record()) },
    );
    let body = Some(json!({singular: update}));
    paths.add(&format!("PUT {one}"), &write(format!("Update one {singular}"), body, record()));
    paths.add(&format!("DELETE {one}"), &write(format!("Delete one {singular}"), None, None));
    if description.has_tags {
        add_tags(paths, &one);
    }
}

fn add_tags(paths: &mut Paths, record: &str) {
    let tags = || Some(json!({"tags": ["text"]}));
    let operations = [
        ("GET", "tags", read("List the tags", tags())),
        ("PUT", "tags", write("Replace the tags", tags(), tags())),
        ("POST", "tags", write("Add tags", tags(), tags())),
        ("DELETE", "tags", write("Remove every tag", None, None)),
        ("GET", "tags/{tag}", read("Check for a tag", None)),
        ("PUT", "tags/{tag}", Operation { status: Some(201), ..write("Add a tag", None, None) }),
        ("DELETE", "tags/{tag}", write("Remove a tag", None, None)),
    ];
    for (method, below, operation) in operations {
        paths.add(&format!("{method} {record}/{below}"), &operation);
    }
}

fn read(summary: impl Into<String>, answer: Option<Json>) -> Operation {
    Operation { summary: summary.into(), answer, ..Operation::default() }
}

fn write(summary: impl Into<String>, body: Option<Json>, answer: Option<Json>) -> Operation {
    Operation { body, is_conditional: true, ..read(summary, answer) }
}

fn list_parameters(Description { attributes, filters, .. }: &Description) -> Object {
    let searchable = || attributes.iter().filter_map(|it| Some((it.name, <&str>::from(it.scalar?))));
    let sort_keys = searchable().map(|(name, _)| name).collect::<Vec<_>>().join("|");
    let standard = [
        ("fields", json!(["text"])),
        ("limit", json!("number")),
        ("marker", json!("id")),
        ("page_reverse", json!("bool")),
        ("sort_key", json!([sort_keys])),
        ("sort_dir", json!(["asc|desc"])),
    ];
    let filters = searchable().chain(filters.iter().map(|&name| (name, "text")));
    let filters = filters.map(|(name, shape)| (name, json!([shape])));
    filters.chain(standard).map(|(name, shape)| (name.into(), shape)).collect()
}
