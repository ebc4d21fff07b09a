//! How clients find out what the server offers.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use serde_json::{Value as Json, json};

use super::Api;
use crate::resource::{Names, Reply};

pub(super) fn self_link(href: String) -> Json {
    json!([{"rel": "self", "href": href}])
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
