//! `/v2.0/extensions`: the parts of the API that work.

use axum::http::{Method, StatusCode};
use serde_json::{Value as Json, json};

use crate::error::{ApiError, Result};
use crate::resource::{Extension, Registry, Reply};

fn describe(&Extension { alias, name, description }: &Extension) -> Json {
    // Clients expect a date of the last change, and use it for nothing.
    let updated = "2026-01-01T00:00:00Z";
    json!({"alias": alias, "name": name, "description": description, "links": [], "updated": updated})
}

pub(super) fn answer(registry: &Registry, method: &Method, path: &[String]) -> Result<Reply> {
    let mut extensions = registry.extensions().iter();
    let body = match (method, path) {
        (&Method::GET, []) => json!({"extensions": extensions.map(describe).collect::<Vec<_>>()}),
        (&Method::GET, [alias]) => match extensions.find(|extension| extension.alias == alias) {
            Some(extension) => json!({"extension": describe(extension)}),
            // Neutron gives this error no type.
            None => {
                let message = format!("This server has no extension '{alias}'.");
                return Ok(Reply::json(StatusCode::NOT_FOUND, &json!({"message": message})));
            }
        },
        (&Method::GET, _) => return Err(ApiError::no_such_path()),
        _ => return Err(ApiError::wrong_method()),
    };
    Ok(Reply::json(StatusCode::OK, &body))
}
