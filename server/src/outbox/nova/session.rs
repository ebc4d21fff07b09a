//! Finds Nova, and a token to call it with.

use std::time::Duration;

use axum::http::HeaderValue;
use reqwest::Url;
use serde::Deserialize;
use tokio::time::Instant;

use super::{NovaConfig, NovaEndpoint};
use crate::error::causes;
use crate::{Catalogue, Login};

pub(super) struct Session {
    pub events_url: Url,
    pub token: Option<HeaderValue>,
    opened: Instant,
}

#[derive(Deserialize)]
struct Issued {
    token: Catalogue,
}

impl Session {
    pub async fn open(http: &reqwest::Client, config: &NovaConfig) -> Result<Self, String> {
        let (mut token, mut catalogue) = (None, Catalogue::default());
        if let Some(login) = &config.login {
            let mut url = login.url.clone();
            url.set_query(matches!(config.endpoint, NovaEndpoint::Fixed(_)).then_some("nocatalog"));
            let away = |error| format!("cannot log in at {url}: {}", causes(error));
            let response = http.post(url.clone()).json(&login.body).send().await.map_err(away)?;
            let issued = Login::token_in(response.status(), response.headers());
            token = Some(issued.map_err(|why| format!("{why}; check [nova]"))?);
            catalogue = response.json::<Issued>().await.map_err(away)?.token;
        }
        let root = match &config.endpoint {
            NovaEndpoint::Fixed(url) => url.clone(),
            NovaEndpoint::Catalogue { interfaces, region } => {
                let found = catalogue.find("compute", interfaces, region.as_deref());
                let url = found.map_err(|why| format!("{why}; check [nova]"))?;
                url.parse().map_err(|error| format!("the catalog's compute endpoint is no URL: {error}"))?
            }
        };
        Ok(Self { events_url: events_url(root), token, opened: Instant::now() })
    }

    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }
}

/// An endpoint may end with the version, with a project after that, or with neither.
fn events_url(mut root: Url) -> Url {
    let path = root.path().trim_end_matches('/');
    let has_version = path.split('/').any(|segment| matches!(segment, "v2" | "v2.0" | "v2.1"));
    let path = format!("{path}{}/os-server-external-events", if has_version { "" } else { "/v2.1" });
    root.set_path(&path);
    root
}
