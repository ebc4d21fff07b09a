//! What a profile is for: trusting a server, getting a token, and finding the network endpoint.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use deuteron_server::{Catalog, Login};
use deuteron_tls::ClientTls;
use reqwest::Url;
use reqwest::blocking::Client as Http;
use reqwest::header::HeaderValue;

use super::profile::Profile;

impl Profile {
    pub fn http(&self, url: &Url) -> Result<Http> {
        let file = |key| self.get(key).map(Into::into);
        let insecure = self.flag("insecure")?.or(self.flag("verify")?.map(|verify| !verify));
        let tls = ClientTls {
            cafile: file("cacert"),
            certfile: file("cert"),
            keyfile: file("key"),
            insecure: insecure.unwrap_or_default(),
        };
        let http = tls.for_url(url.as_str()).blocking_http()?.connect_timeout(Duration::from_secs(5));
        Ok(http.timeout(Duration::from_secs(120)).build()?)
    }

    /// The one that is given, or else a new one.
    pub fn token(&self) -> Result<HeaderValue> {
        let mut token = match self.get("token") {
            Some(token) => {
                token.parse().with_context(|| format!("{} is not a token", self.place("token")))?
            }
            None => self.log_in()?,
        };
        token.set_sensitive(true);
        Ok(token)
    }

    fn log_in(&self) -> Result<HeaderValue> {
        let login = Login::new(|key| self.get(key))
            .map_err(|(key, why)| anyhow!("the server wants a token; {}: {why}", self.place(key)))?;
        let response = self.http(&login.url)?.post(login.url).json(&login.body).send();
        let response = response.with_context(|| format!("no answer from {}", self.place("auth_url")))?;
        Login::token_in(response.status(), response.headers())
            .map_err(|why| anyhow!("{why}; check the OS_* variables or clouds.yaml"))
    }

    pub fn catalog_endpoint(&self, token: &HeaderValue) -> Result<String> {
        let tokens = Login::tokens_url(&self.get("auth_url").unwrap_or_default())
            .map_err(|why| anyhow!("{}: {why}", self.place("auth_url")))?;
        let response = self.http(&tokens)?.get(tokens.join("catalog")?).header("x-auth-token", token).send();
        let catalog = response.and_then(|response| response.error_for_status()?.json::<Catalog>());
        let catalog = catalog.context("cannot read Keystone's catalog")?;

        let interface = self.get("interface").unwrap_or("public".into());
        let (interfaces, region) = ([interface.trim_end_matches("URL").to_owned()], self.get("region_name"));
        let found = catalog.find("network", &interfaces, region.as_deref());
        found.map(Into::into).map_err(|why| anyhow!("{why}; pass --url"))
    }
}
