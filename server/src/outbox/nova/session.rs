//! Finds Nova, and a token to call it with.

use std::time::Duration;

use axum::http::HeaderValue;
use reqwest::Url;
use serde::Deserialize;
use tokio::time::Instant;

use super::{NovaConfig, NovaEndpoint};

pub(super) struct Session {
    pub events_url: Url,
    pub token: Option<HeaderValue>,
    opened: Instant,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    r#type: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Session {
    pub async fn open(http: &reqwest::Client, config: &NovaConfig) -> Result<Self, String> {
        let (mut token, mut catalogue) = (None, Vec::new());
        if let Some(login) = &config.login {
            let mut url = login.url.clone();
            url.set_query(matches!(config.endpoint, NovaEndpoint::Fixed(_)).then_some("nocatalog"));
            let away = |error| format!("cannot log in at {url}: {}", causes(error));
            let response = http.post(url.clone()).json(&login.body).send().await.map_err(away)?;
            let status = response.status();
            let issued = response.headers().get("x-subject-token").filter(|_| status.is_success());
            let refused = || format!("Keystone answered {status} to the login; check [nova]");
            token.insert(issued.ok_or_else(refused)?.clone()).set_sensitive(true);
            catalogue = response.json::<Issued>().await.map_err(away)?.token.catalog;
        }
        let root = match &config.endpoint {
            NovaEndpoint::Fixed(url) => url.clone(),
            NovaEndpoint::Catalogue { interfaces, region } => find(&catalogue, interfaces, region.as_ref())?,
        };
        Ok(Self { events_url: events_url(root), token, opened: Instant::now() })
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }
}

fn find(catalogue: &[Service], interfaces: &[String], region: Option<&String>) -> Result<Url, String> {
    let computes = catalogue.iter().filter(|service| service.r#type == "compute");
    let near = computes.flat_map(|service| &service.endpoints).filter(|endpoint| {
        region.is_none() || endpoint.region_id.as_ref().or(endpoint.region.as_ref()) == region
    });
    let found =
        interfaces.iter().find_map(|wanted| near.clone().find(|endpoint| endpoint.interface == *wanted));
    let found = found.ok_or_else(|| {
        let (interfaces, region) = (interfaces.join(" or "), region.map_or("any", String::as_str));
        format!("the catalogue has no {interfaces} compute endpoint (region: {region}); check [nova]")
    })?;
    found.url.parse().map_err(|error| format!("the catalogue's compute endpoint is no URL: {error}"))
}

/// An endpoint may end with the version, with a project after that, or with neither.
fn events_url(mut root: Url) -> Url {
    let path = root.path().trim_end_matches('/');
    let has_version = path.split('/').any(|segment| matches!(segment, "v2" | "v2.0" | "v2.1"));
    let path = format!("{path}{}/os-server-external-events", if has_version { "" } else { "/v2.1" });
    root.set_path(&path);
    root
}

pub(super) fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
