//! Finds another service of the cloud, and a token to call it with.

use std::time::Duration;

use axum::http::HeaderValue;
use reqwest::Url;
use serde::Deserialize;

use super::{Catalog, Login};
use crate::error::causes;
use crate::tls::ClientTls;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceEndpoint {
    Fixed(Url),
    /// The first of these interfaces that the catalog has for the service.
    Catalog {
        interfaces: Vec<String>,
        region: Option<String>,
    },
}

#[derive(Deserialize)]
struct Issued {
    token: Catalog,
}

/// `section` is the part of the configuration that messages point to.
impl ServiceEndpoint {
    pub(crate) fn client(
        &self,
        section: &str,
        login: Option<&Login>,
        tls: &ClientTls,
        timeout: Duration,
    ) -> Result<reqwest::Client, String> {
        let is_https = |url: &Url| url.scheme() == "https";
        let http = tls.http().or_else(|error| {
            if login.is_some_and(|login| is_https(&login.url))
                || matches!(self, Self::Fixed(url) if is_https(url))
            {
                return Err(error);
            }
            // Installers name files that only a cloud with TLS has.
            tracing::warn!(
                "[{section}]: going on without its TLS settings, as it names no https URL: {error}"
            );
            ClientTls::default().http()
        });
        http.map_err(|error| format!("[{section}]: {error}"))?.timeout(timeout).build().map_err(causes)
    }

    /// The root of the service of type `kind`, and the token of `login`.
    pub(crate) async fn open(
        &self,
        section: &str,
        kind: &str,
        login: Option<&Login>,
        http: &reqwest::Client,
    ) -> Result<(Url, Option<HeaderValue>), String> {
        let (mut token, mut catalog) = (None, Catalog::default());
        let check = |why| format!("{why}; check [{section}]");
        if let Some(login) = login {
            let mut url = login.url.clone();
            url.set_query(matches!(self, Self::Fixed(_)).then_some("nocatalog"));
            let unavailable = |error| format!("cannot log in at {url}: {}", causes(error));
            let response = http.post(url.clone()).json(&login.body).send().await.map_err(unavailable)?;
            token = Some(Login::token_in(response.status(), response.headers()).map_err(check)?);
            catalog = response.json::<Issued>().await.map_err(unavailable)?.token;
        }
        let root = match self {
            Self::Fixed(url) => url.clone(),
            Self::Catalog { interfaces, region } => {
                let url = catalog.find(kind, interfaces, region.as_deref()).map_err(check)?;
                url.parse().map_err(|error| format!("the catalog's {kind} endpoint is no URL: {error}"))?
            }
        };
        Ok((root, token))
    }
}
