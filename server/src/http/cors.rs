//! Lets the pages of named origins call the API from a browser, by oslo.middleware's rules.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::Response;

const ALWAYS_ALLOWED: [&str; 8] = [
    "accept",
    "accept-language",
    "cache-control",
    "content-language",
    "content-type",
    "expires",
    "last-modified",
    "pragma",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cors {
    /// Each as a browser sends it, or `*` for all others.
    pub origins: Vec<String>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<Method>,
    pub allow_headers: Vec<HeaderName>,
    pub expose_headers: Vec<HeaderName>,
    /// Seconds for which a browser may remember a preflight. Zero leaves that to the browser.
    pub max_age: u32,
}

impl Cors {
    /// With Neutron's defaults.
    pub fn new(origins: Vec<String>) -> Self {
        let names = |names: &'static str| names.split(' ').map(HeaderName::from_static).collect();
        Self {
            origins,
            allow_credentials: true,
            allow_methods: vec![Method::GET, Method::PUT, Method::POST, Method::DELETE, Method::PATCH],
            allow_headers: names(
                "x-auth-token x-identity-status x-roles x-service-catalog x-user-id x-tenant-id \
                 x-openstack-request-id",
            ),
            expose_headers: names(
                "x-auth-token x-subject-token x-service-token x-openstack-request-id \
                 openstack-volume-microversion",
            ),
            max_age: 3600,
        }
    }

    /// The headers that the answer to this request gains, or `None` if it is not allowed.
    fn grant(&self, method: &Method, request: &HeaderMap) -> Option<HeaderMap> {
        let listed = |origin: &[u8]| self.origins.iter().find(|known| known.as_bytes() == origin);
        let origin = listed(request.get(ORIGIN)?.as_bytes()).or_else(|| listed(b"*"))?;
        let mut grant = vec![(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone())];
        grant.extend(self.allow_credentials.then(|| (ACCESS_CONTROL_ALLOW_CREDENTIALS, "true".into())));
        if method == Method::OPTIONS {
            let wanted = request.get(ACCESS_CONTROL_REQUEST_METHOD)?;
            let allowed = self.allow_methods.iter().find(|allowed| wanted == allowed.as_str())?;
            grant.push((ACCESS_CONTROL_ALLOW_METHODS, allowed.to_string()));
            grant.push((ACCESS_CONTROL_ALLOW_HEADERS, self.allowed_headers(request)?.join(",")));
            grant.extend((self.max_age > 0).then(|| (ACCESS_CONTROL_MAX_AGE, self.max_age.to_string())));
        } else {
            let names: Vec<_> = self.expose_headers.iter().map(HeaderName::as_str).collect();
            grant.push((ACCESS_CONTROL_EXPOSE_HEADERS, names.join(",")));
        }
        grant.retain(|(_, value)| !value.is_empty());
        grant.into_iter().map(|(name, value)| Some((name, value.try_into().ok()?))).collect()
    }

    /// Those that a preflight asks for, if it may have them all.
    fn allowed_headers<'a>(&self, request: &'a HeaderMap) -> Option<Vec<&'a str>> {
        let mut wanted = Vec::new();
        for line in request.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
            wanted.extend(line.to_str().ok()?.split(',').map(str::trim).filter(|name| !name.is_empty()));
        }
        let allowed = || self.allow_headers.iter().map(HeaderName::as_str).chain(ALWAYS_ALLOWED);
        wanted.iter().all(|name| allowed().any(|known| known.eq_ignore_ascii_case(name))).then_some(wanted)
    }
}

/// A preflight carries no token, so it is answered here. A refusal is a 200 that grants nothing.
pub(super) async fn apply(State(cors): State<Arc<Cors>>, request: Request, next: Next) -> Response {
    let grant = cors.grant(request.method(), request.headers());
    let is_preflight = request.method() == Method::OPTIONS;
    let mut response = if is_preflight { Response::default() } else { next.run(request).await };
    response.headers_mut().extend(grant.unwrap_or_default());
    response.headers_mut().append(VARY, HeaderValue::from_static("Origin"));
    response
}
