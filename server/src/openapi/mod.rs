//! The OpenAPI document of `/v2.0`, made from what the plugins have registered.

mod attributes;
mod collection;
mod operation;
mod shape;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::resource::{Object, Registry};
use operation::{Operation, Paths};

/// What declarations cannot say, in the notation of [`shape`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Supplement {
    shapes: Object,
    attributes: BTreeMap<String, Object>,
    discovery: BTreeMap<String, Operation>,
    routes: BTreeMap<String, Operation>,
}

pub(crate) fn document(registry: &Registry) -> Json {
    let supplement = shape::read(include_str!("supplement.yaml"));
    let Supplement { shapes, attributes, discovery, routes } =
        serde_json::from_value(supplement).expect("the supplement is part of the program, and is tested");
    let mut schemas: Object = shapes.iter().map(|(name, it)| (name.clone(), shape::schema(it))).collect();
    let mut paths = Paths::default();
    for (route, operation) in &discovery {
        paths.add(route, operation);
    }
    for endpoint in registry.endpoints() {
        let (singular, description) = (endpoint.names().singular, endpoint.describe());
        schemas.extend(attributes::schemas(singular, &description, attributes.get(singular)));
        collection::add(&mut paths, endpoint, &description);
    }
    for (method, pattern) in registry.other_routes() {
        let wanted = format!("{method} {pattern}");
        match routes.iter().find(|(route, _)| operation::without_names(route) == wanted) {
            Some((route, operation)) => paths.add(route, operation),
            None => paths.add(&operation::with_names(&wanted), &Operation::default()),
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Deuteron",
            "summary": "The OpenStack Networking API v2.0, as this server offers it.",
            "version": env!("CARGO_PKG_VERSION"),
        },
        // Relative to the document, so that it holds behind any proxy.
        "servers": [{"url": "."}],
        "security": [{"keystone": []}, {}],
        "paths": paths.0,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"keystone": {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}},
        },
    })
}
