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

/// What cannot be derived from declarations, in the notation of [`shape`].
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Supplement {
    shapes: Object,
    attributes: BTreeMap<String, Object>,
    discovery: BTreeMap<String, Operation>,
    routes: BTreeMap<String, Operation>,
}

pub(crate) fn document(registry: &Registry) -> Json {
    let Supplement { mut shapes, mut attributes, mut discovery, mut routes } = Supplement::default();
    for yaml in [include_str!("supplement.yaml")].iter().chain(&registry.supplements) {
        let part: Supplement = serde_json::from_value(shape::read(yaml))
            .expect("supplements are part of the program, and are tested");
        shapes.extend(part.shapes);
        part.attributes.into_iter().for_each(|(name, more)| attributes.entry(name).or_default().extend(more));
        discovery.extend(part.discovery);
        routes.extend(part.routes);
    }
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
    for (method, pattern) in registry.custom_routes() {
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
