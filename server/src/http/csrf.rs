//! Protects against cross-site requests and DNS rebinding. Under `noauth`, any web page that an operator has
//! open could otherwise act as an admin.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri};
use axum::middleware::Next;
use axum::response::Response;

use super::forwarded;
use crate::Config;
use crate::config::HttpConfig;
use crate::error::{ApiError, Result};

pub(super) async fn refuse_cross_site_requests(
    State(config): State<Arc<Config>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if config.keystone.is_none() {
        check_host(&config.http, request.headers())?;
        check_origin(&config.http, request.headers())?;
    }
    Ok(next.run(request).await)
}

/// DNS rebinding makes a hostile page same-origin, so only known host names are accepted.
fn check_host(config: &HttpConfig, headers: &HeaderMap) -> Result<()> {
    let Some(host) = headers.get(HOST) else { return Ok(()) };
    let authority = Authority::try_from(host.as_bytes()).ok();
    let name = authority.as_ref().map_or("", Authority::host).trim_matches(['[', ']']);
    let mut known = config.allowed_hosts.iter().map(String::as_str).chain(["localhost"]);
    if name.parse::<IpAddr>().is_ok() || known.any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(());
    }
    Err(ApiError::forbidden(format_args!(
        "Under noauth this server answers only to its address. Add {name:?} to [deuteron] allowed_hosts."
    )))
}

fn check_origin(config: &HttpConfig, headers: &HeaderMap) -> Result<()> {
    let origin = headers.get(ORIGIN).map(|origin| origin.to_str().unwrap_or("null"));
    let mut listed = config.cors.iter().flat_map(|cors| &cors.origins);
    let is_listed = origin.is_some_and(|origin| listed.any(|known| known == origin || known == "*"));
    let is_own = match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin" || site == "none",
        // Browsers send that header only over TLS and to loopback.
        None => {
            origin.is_none_or(|origin| authority(origin) == authority(&forwarded::base_url(config, headers)))
        }
    };
    if is_own || is_listed {
        return Ok(());
    }
    Err(ApiError::forbidden("Under noauth, a page of another origin must be in [cors] allowed_origin."))
}

/// Without the scheme, which a proxy may have changed.
fn authority(url: &str) -> Option<Authority> {
    url.parse::<Uri>().ok().filter(|url| url.scheme().is_some())?.into_parts().authority
}
