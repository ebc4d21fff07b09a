//! Cross-origin requests, configured by oslo.middleware's keys.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::map_response;
use axum::response::Response;
use tower_http::cors::{AllowCredentials, AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::config::Cors;

/// oslo.middleware allows these besides the configured ones.
const SIMPLE_HEADERS: [&str; 8] = [
    "accept",
    "accept-language",
    "cache-control",
    "content-language",
    "content-type",
    "expires",
    "last-modified",
    "pragma",
];

/// A preflight needs no token. One that is refused gets a 200 with no CORS headers.
pub(super) fn apply(routes: Router, cors: &Cors) -> Router {
    let (for_origin, for_credentials) = (Arc::new(cors.clone()), Arc::new(cors.clone()));
    let mut layer = CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, request| is_allowed(&for_origin, origin, request)))
        // An origin that only `*` matches must never read a response with credentials.
        .allow_credentials(AllowCredentials::predicate(move |origin, _| {
            for_credentials.allow_credentials && is_listed(&for_credentials, origin.as_bytes())
        }))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(cors.expose_headers.clone());
    if cors.max_age > 0 {
        layer = layer.max_age(Duration::from_secs(cors.max_age.into()));
    }
    routes.layer(layer).layer(map_response(clear_if_refused))
}

fn is_listed(cors: &Cors, origin: &[u8]) -> bool {
    cors.origins.iter().any(|known| known.as_bytes() == origin)
}

fn is_allowed(cors: &Cors, origin: &HeaderValue, request: &Parts) -> bool {
    (is_listed(cors, origin.as_bytes()) || is_listed(cors, b"*"))
        && (request.method != Method::OPTIONS || allows_preflight(cors, request))
}

fn allows_preflight(cors: &Cors, Parts { headers, .. }: &Parts) -> bool {
    let allows_method =
        |wanted: &HeaderValue| cors.allow_methods.iter().any(|method| wanted == method.as_str());
    let allows_header = |name: &str| {
        let mut allowed = cors.allow_headers.iter().map(HeaderName::as_str).chain(SIMPLE_HEADERS);
        name.is_empty() || allowed.any(|allowed| allowed.eq_ignore_ascii_case(name))
    };
    let allows_headers =
        |line: &HeaderValue| line.to_str().is_ok_and(|it| it.split(',').map(str::trim).all(allows_header));
    headers.get(ACCESS_CONTROL_REQUEST_METHOD).is_some_and(allows_method)
        && headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter().all(allows_headers)
}

/// `tower-http` refuses by leaving out the origin alone, whereas oslo.middleware sends no CORS header.
async fn clear_if_refused(mut response: Response) -> Response {
    let headers = response.headers_mut();
    if !headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
        let names =
            Vec::from_iter(headers.keys().filter(|it| it.as_str().starts_with("access-control-")).cloned());
        names.iter().for_each(|name| drop(headers.remove(name)));
    }
    response
}
