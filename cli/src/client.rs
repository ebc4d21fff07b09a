//! How operator commands reach a server.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use deuteron_server::Login;
use reqwest::blocking::{Client as Http, Response};
use reqwest::header::HeaderValue;
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug, clap::Args)]
pub struct Client {
    /// The server's API
    #[arg(long, global = true, env = "DEUTERON_URL", default_value = "http://127.0.0.1:9696")]
    url: Url,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    token: RefCell<Option<HeaderValue>>,
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<T> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url must look like http://HOST:PORT"))?
            .pop_if_empty()
            .extend(["deuteron", "v1"].iter().chain(path));
        url.query_pairs_mut().extend_pairs(query);
        let http =
            Http::builder().no_proxy().redirect(Policy::none()).connect_timeout(Duration::from_secs(5));
        let http = http.timeout(Duration::from_secs(120)).build()?;
        let mut response = self.send(&http, &url)?;
        // Only a server that asks gets a token, so OS_* for some other cloud does no harm in a lab.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.token.replace(Some(token(&http)?));
            response = self.send(&http, &url)?;
        }
        let status = response.status();
        if !status.is_success() {
            let body: Value = response.json().unwrap_or_default();
            match body["NeutronError"]["message"].as_str().or(body["error"]["message"].as_str()) {
                Some(message) => bail!("{message}"),
                None => bail!("{} answered {status}; is it a Deuteron server?", self.url),
            }
        }
        response.json().with_context(|| format!("cannot read the answer of {}", self.url))
    }

    fn send(&self, http: &Http, url: &Url) -> Result<Response> {
        let mut request = http.get(url.clone());
        if let Some(token) = &*self.token.borrow() {
            request = request.header("x-auth-token", token);
        }
        request.send().with_context(|| {
            format!("no answer from {}; start the server, or name it with --url or DEUTERON_URL", self.url)
        })
    }

    /// Prints `answer` as JSON if that was asked for, and otherwise as the lines that `text` makes.
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> Vec<String>) -> Result<()> {
        let lines = if self.json { vec![serde_json::to_string_pretty(answer)?] } else { text(answer) };
        let mut out = io::stdout().lock();
        Ok(lines.iter().try_for_each(|line| writeln!(out, "{line}"))?)
    }
}

/// `OS_TOKEN` as it is, or else a new one for whom the other `OS_*` variables name.
fn token(http: &Http) -> Result<HeaderValue> {
    let variable =
        |key: &str| std::env::var(format!("OS_{}", key.to_uppercase())).ok().filter(|it| !it.is_empty());
    let mut token = match variable("token") {
        Some(token) => token.parse().context("OS_TOKEN is not a token")?,
        None => {
            let login = Login::new(variable).map_err(|(key, why)| {
                anyhow!("the server wants a token; OS_{}: {why}", key.to_uppercase())
            })?;
            let response =
                http.post(login.url).json(&login.body).send().context("no answer from OS_AUTH_URL")?;
            let (status, token) = (response.status(), response.headers().get("x-subject-token").cloned());
            token.with_context(|| format!("Keystone answered {status}; check the OS_* variables"))?
        }
    };
    token.set_sensitive(true);
    Ok(token)
}
