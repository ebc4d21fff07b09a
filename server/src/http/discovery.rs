//! How clients find out what the server offers.

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value as Json, json};

use super::Api;
use crate::error::{ApiError, Result};
use crate::resource::{Extension, Names, Registry, Reply};

fn self_link(href: String) -> Json {
    json!([{"rel": "self", "href": href}])
}

pub(super) async fn versions(State(api): State<Api>, headers: HeaderMap) -> Reply {
    let links = self_link(format!("{}/v2.0/", api.base_url(&headers)));
    Reply::json(StatusCode::OK, &json!({"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}))
}

pub(super) async fn health(State(api): State<Api>) -> (StatusCode, &'static str) {
    match api.config.http.is_drained().await {
        true => (StatusCode::SERVICE_UNAVAILABLE, "DISABLED BY FILE"),
        false => (StatusCode::OK, "OK"),
    }
}

pub(super) async fn collections(State(api): State<Api>, headers: HeaderMap) -> Reply {
    let base = api.base_url(&headers);
    let describe = |Names { path, singular, plural, .. }| json!({"name": singular, "collection": plural, "links": self_link(format!("{base}/v2.0/{path}"))});
    let resources: Vec<_> = api
        .cloud
        .registry
        .endpoints()
        .map(|it| it.names())
        .filter(|it| !it.path.contains('*'))
        .map(describe)
        .collect();
    Reply::json(StatusCode::OK, &json!({"resources": resources}))
}

pub(super) async fn openapi(State(api): State<Api>) -> impl IntoResponse {
    let document = || crate::openapi::document(&api.cloud.registry).to_string().into();
    ([(header::CONTENT_TYPE, "application/json")], api.openapi.get_or_init(document).clone())
}

pub(super) fn extensions(registry: &Registry, method: &Method, path: &[String]) -> Result<Reply> {
    // Clients expect a date of the last change, and use it for nothing.
    let describe = |&Extension { alias, description }| json!({"alias": alias, "name": alias, "description": description, "links": [], "updated": "2026-01-01T00:00:00Z"});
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
