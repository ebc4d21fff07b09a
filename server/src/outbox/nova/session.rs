//! Finds Nova, and a token to call it with.

use std::time::Duration;

use axum::http::HeaderValue;
use reqwest::Url;
use tokio::time::Instant;

use crate::config::outbox::NovaConfig;

pub(super) struct Session {
    pub events_url: Url,
    pub token: Option<HeaderValue>,
    opened: Instant,
}

impl Session {
    pub async fn open(http: &reqwest::Client, config: &NovaConfig) -> Result<Self, String> {
        let (root, token) = config.endpoint.open("nova", "compute", config.login.as_ref(), http).await?;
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
