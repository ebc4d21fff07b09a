//! The version documents. Neutron has one version, and a secondary API at the same URL may have many.

use std::sync::OnceLock;

use axum::Router;
use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use reqwest::Url;
use serde_json::json;

use super::discovery::self_link;
use super::paths::{MountedApi, SecondaryApi};
use super::{Api, forwarded};
use crate::error::ApiError;
use crate::identity::{Call, Catalog, Client, KeystoneConfig};
use crate::resource::Reply;

/// `GET /`. It also lists a secondary API's versions, unless the caller's catalog gives that API another URL.
pub(super) async fn of_root(
    State(api): State<Api>,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
) -> Reply {
    let mut last = 0;
    for MountedApi { api: other, .. } in api.http_state.paths.0.iter().filter(|it| it.is_enabled) {
        if !api.has_separate_endpoint(other, &headers, client).await {
            last = last.max(other.minor_version);
        }
    }
    // Neutron's clients look for a current v2.0.
    document(&api.base_url(&headers), &[0, last], last)
}

/// The version document at a secondary API's own root.
pub(super) fn routes(
    &MountedApi { api: SecondaryApi { root, minor_version, .. }, is_enabled, .. }: &MountedApi,
) -> Router<Api> {
    let handler = get(move |State(api): State<Api>, headers: HeaderMap| async move {
        let versions = || document(&(api.base_url(&headers) + root), &[minor_version], minor_version);
        is_enabled.then(versions).ok_or_else(ApiError::no_such_path)
    });
    Router::new().route(root, handler.clone()).route(&format!("{root}/"), handler)
}

/// Every version has the same link, since keystoneauth follows the highest one's for any service.
fn document(root: &str, current: &[u8], last: u8) -> Reply {
    let links = self_link(format!("{root}/v2.0/"));
    let describe = |minor| {
        let status = if current.contains(&minor) { "CURRENT" } else { "SUPPORTED" };
        json!({"id": format!("v2.{minor}"), "status": status, "links": links})
    };
    Reply::json(StatusCode::OK, &json!({"versions": Vec::from_iter((0..=last).map(describe))}))
}

impl Api {
    /// Tempest allows the `network` endpoint no version but v2.0. When in doubt this returns false, because a
    /// client that sees too few versions may silently leave out options that restrict access.
    async fn has_separate_endpoint(&self, other: &SecondaryApi, headers: &HeaderMap, client: Client) -> bool {
        let Some(keystone) = &self.config.keystone else { return false };
        // Only those with a good token can make this server ask for a catalog.
        if self.http_state.identity.identify(Call::get("/"), headers, client, None).await.is_err() {
            return false;
        }
        let Some(_permit) = self.http_state.identity.acquire_permit(client).await else { return false };
        let Some(catalog) = self.catalogs.of_caller(keystone, headers).await else { return false };
        let Ok(called) = Url::parse(&forwarded::base_url(&self.config.http, headers)) else { return false };
        let is_called = |url: &str| Url::parse(url.trim_end_matches('/')).is_ok_and(|url| url == called);
        let is_apart = |url: &str| url.trim_end_matches('/').ends_with(other.root) && !is_called(url);
        catalog.urls("network").any(is_called) && catalog.urls(other.service_type).all(is_apart)
    }
}

/// Reads callers' catalogs. None is kept, so that a new endpoint counts at once.
#[derive(Default)]
pub(super) struct CatalogClient {
    http: OnceLock<Option<reqwest::Client>>,
}

impl CatalogClient {
    async fn of_caller(&self, keystone: &KeystoneConfig, headers: &HeaderMap) -> Option<Catalog> {
        let tokens = &keystone.login.url;
        let client = || keystone.tls.for_url(tokens.as_str()).http().ok()?.build().ok();
        let mut token = headers.get("x-auth-token")?.clone();
        token.set_sensitive(true);
        let request = self.http.get_or_init(client).as_ref()?.get(tokens.join("catalog").ok()?);
        let answer = request.header("x-auth-token", token).timeout(keystone.timeout).send().await.ok()?;
        answer.error_for_status().ok()?.json().await.ok()
    }
}
