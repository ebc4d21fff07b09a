//! The version documents. Neutron has one version and Octavia many, and a catalogue may give both one URL.

use std::sync::OnceLock;

use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use deuteron_topology::Record;
use deuteron_topology::features::load_balancer::LoadBalancer;
use reqwest::Url;
use serde_json::json;

use super::discovery::self_link;
use super::{Api, OCTAVIA_ROOT, forwarded};
use crate::error::{ApiError, Result};
use crate::identity::{Call, Catalogue, Client, KeystoneConfig};
use crate::resource::Reply;

/// The last of Octavia's versions, v2.N, that adds something which works here: HTTP checks of UDP pools.
/// Kubernetes goes by the last version listed, and sends a listener's `allowed_cidrs` only from v2.12.
const OCTAVIA_MINOR: u8 = 16;

/// `GET /`, which is Octavia's too unless the caller's catalogue shows that it is not.
pub(super) async fn of_root(
    State(api): State<Api>,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
) -> Reply {
    let is_shared = api.has_balancers() && !api.is_known_as_network_alone(&headers, client).await;
    // Neutron's clients look for a current v2.0.
    document(&api.base_url(&headers), &[0, OCTAVIA_MINOR], if is_shared { OCTAVIA_MINOR } else { 0 })
}

pub(super) async fn of_octavia(State(api): State<Api>, headers: HeaderMap) -> Result<Reply> {
    if !api.has_balancers() {
        return Err(ApiError::no_such_path());
    }
    Ok(document(&(api.base_url(&headers) + OCTAVIA_ROOT), &[OCTAVIA_MINOR], OCTAVIA_MINOR))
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
    fn has_balancers(&self) -> bool {
        self.cloud.registry.collection_of(LoadBalancer::KIND).is_some()
    }

    /// Tempest allows the `network` endpoint no version but v2.0. Any doubt gives false, since a
    /// Kubernetes that is shown too few versions leaves its services open to everyone.
    async fn is_known_as_network_alone(&self, headers: &HeaderMap, client: Client) -> bool {
        let Some(keystone) = &self.config.keystone else { return false };
        // Only those with a good token can make this server ask for a catalogue.
        if self.gate.identity.identify(Call::get("/"), headers, client, None).await.is_err() {
            return false;
        }
        let Some(_turn) = self.gate.identity.turn(client).await else { return false };
        let Some(catalogue) = self.catalogues.of_caller(keystone, headers).await else { return false };
        let Ok(called) = Url::parse(&forwarded::base_url(&self.config.http, headers)) else { return false };
        let is_called = |url: &str| Url::parse(url.trim_end_matches('/')).is_ok_and(|url| url == called);
        let is_apart = |url: &str| url.trim_end_matches('/').ends_with(OCTAVIA_ROOT) && !is_called(url);
        catalogue.urls("network").any(is_called) && catalogue.urls("load-balancer").all(is_apart)
    }
}

/// Reads callers' catalogues. None is kept, so that a new endpoint counts at once.
#[derive(Default)]
pub(super) struct Catalogues {
    http: OnceLock<Option<reqwest::Client>>,
}

impl Catalogues {
    async fn of_caller(&self, keystone: &KeystoneConfig, headers: &HeaderMap) -> Option<Catalogue> {
        let tokens = &keystone.login.url;
        let client = || keystone.tls.for_url(tokens.as_str()).http().ok()?.build().ok();
        let mut token = headers.get("x-auth-token")?.clone();
        token.set_sensitive(true);
        let request = self.http.get_or_init(client).as_ref()?.get(tokens.join("catalog").ok()?);
        let answer = request.header("x-auth-token", token).timeout(keystone.timeout).send().await.ok()?;
        answer.error_for_status().ok()?.json().await.ok()
    }
}
