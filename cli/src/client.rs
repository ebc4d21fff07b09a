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
    /// A client of another server, with the same credentials.
    pub fn at(&self, url: Url) -> Self {
        Self { url, json: self.json, token: RefCell::default() }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<T> {
        self.call(path, query, None)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<(&str, &str)>,
        body: &impl Serialize,
    ) -> Result<T> {
        self.call(path, query, Some(&serde_json::to_vec(body)?))
    }

    fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<(&str, &str)>,
        body: Option<&[u8]>,
    ) -> Result<T> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url must look like http://HOST:PORT"))?
            .pop_if_empty()
            .extend(["deuteron", "v1"].iter().chain(path));
        url.query_pairs_mut().extend_pairs(query);
        let response = self.send(&url, body).with_context(|| {
            format!("cannot ask {}; start the server, or name it with --url or DEUTERON_URL", self.url)
        })?;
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

    /// A GET, or with a body a POST, which may take long.
    pub fn send(&self, url: &Url, body: Option<&[u8]>) -> Result<Response> {
        let http =
            Http::builder().no_proxy().redirect(Policy::none()).connect_timeout(Duration::from_secs(5));
        let http = http.timeout(Duration::from_secs(120)).build()?;
        let send = || {
            let mut request = match body {
                Some(body) => http.post(url.clone()).body(body.to_vec()).timeout(Duration::from_secs(3600)),
                None => http.get(url.clone()),
            };
            if let Some(token) = &*self.token.borrow() {
                request = request.header("x-auth-token", token);
            }
            request.send().context("no answer")
        };
        let response = send()?;
        // Only a server that asks gets a token, so OS_* for some other cloud does no harm in a lab.
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.token.replace(Some(token(&http)?));
        send()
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
