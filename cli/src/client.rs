//! How operator commands reach a server.

mod login;
mod profile;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client as Http, Response};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use profile::Profile;

const DEFAULT_URL: &str = "http://127.0.0.1:9696";
const GREETING_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, clap::Args)]
pub struct Client {
    /// The server's API [default: the named cloud's, or else http://127.0.0.1:9696]
    #[arg(long, global = true, env = "DEUTERON_URL")]
    url: Option<Url>,
    /// A cloud of clouds.yaml
    #[arg(long, global = true, env = "OS_CLOUD", value_name = "NAME")]
    os_cloud: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    token: RefCell<Option<HeaderValue>>,
    #[arg(skip)]
    found_url: OnceCell<Url>,
}

impl Client {
    /// A client of another server, with the same credentials.
    pub fn at(&self, url: Url) -> Self {
        let (os_cloud, json) = (self.os_cloud.clone(), self.json);
        Self { url: Some(url), os_cloud, json, token: RefCell::default(), found_url: OnceCell::new() }
    }

    /// The options that another command needs to reach the same cloud, as the environment does not name it.
    pub fn given_options(&self) -> impl Iterator<Item = (&'static str, String)> {
        let set = |name| std::env::var(name).ok();
        let url = self
            .url
            .clone()
            .filter(|url| set("DEUTERON_URL").and_then(|it| it.parse().ok()).as_ref() != Some(url));
        let cloud = self.os_cloud.clone().filter(|cloud| set("OS_CLOUD").as_ref() != Some(cloud));
        cloud.map(|it| ("--os-cloud", it)).into_iter().chain(url.map(|it| ("--url", it.into())))
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<T> {
        self.query(path, &BTreeMap::from_iter(query))
    }

    /// A GET, with those of `fields` that are not null as its query.
    pub fn query<T: DeserializeOwned>(&self, path: &[&str], fields: &impl Serialize) -> Result<T> {
        self.read(self.stream(path, fields)?)
    }

    /// As [`Self::query`], for an answer that is read as it comes.
    pub fn stream(&self, path: &[&str], fields: &impl Serialize) -> Result<Response> {
        let fields: BTreeMap<String, Value> = serde_json::from_value(serde_json::to_value(fields)?)?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let given = fields.into_iter().filter(|(_, value)| !value.is_null());
        self.call(path, given.map(|(name, value)| (name, text(value))), None)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<(&str, &str)>,
        body: &impl Serialize,
    ) -> Result<T> {
        self.read(self.call(path, query, Some(&serde_json::to_vec(body)?))?)
    }

    fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let server = self.url()?;
        response.json().with_context(|| format!("cannot read the answer of {server}"))
    }

    fn call<S: AsRef<str>>(
        &self,
        path: &[&str],
        query: impl IntoIterator<Item = (S, S)>,
        body: Option<&[u8]>,
    ) -> Result<Response> {
        let server = self.url()?;
        let mut url = server.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url must look like http://HOST:PORT"))?
            .pop_if_empty()
            .extend(["deuteron", "v1"].iter().chain(path));
        url.query_pairs_mut().extend_pairs(query);
        // An answer may take long, but a server that hangs must not pass for one that is working on it.
        let greeting = self.http(server)?.get(server.clone()).timeout(GREETING_TIMEOUT).send();
        let response = greeting.context("no answer").and_then(|_| self.send(&url, body));
        let response = response.with_context(|| format!("cannot ask {server}; {}", advice(server)))?;
        let status = response.status();
        if !status.is_success() {
            let body: Value = response.json().unwrap_or_default();
            match body["NeutronError"]["message"].as_str().or(body["error"]["message"].as_str()) {
                Some(message) => bail!("{message}"),
                None => bail!("{server} answered {status}; is it a Deuteron server?"),
            }
        }
        Ok(response)
    }

    /// A GET, or with a body a POST, which may take long.
    pub fn send(&self, url: &Url, body: Option<&[u8]>) -> Result<Response> {
        let http = self.http(url)?;
        let send = || {
            let mut request = match body {
                Some(body) => http
                    .post(url.clone())
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_vec())
                    .timeout(Duration::from_secs(3600)),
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
        self.token.replace(Some(self.profile()?.token()?));
        send()
    }

    /// Where the server is.
    pub fn url(&self) -> Result<&Url> {
        if let Some(url) = self.url.as_ref().or(self.found_url.get()) {
            return Ok(url);
        }
        let profile = self.profile()?;
        let text = match profile.get("network_endpoint_override") {
            Some(endpoint) => endpoint,
            None if self.cloud().is_some() => {
                profile.catalog_endpoint(self.token.borrow_mut().insert(profile.token()?))?
            }
            None => DEFAULT_URL.into(),
        };
        let url = text.trim_end_matches('/').trim_end_matches("/v2.0").parse();
        let url = url.with_context(|| format!("the network endpoint {text} is not a URL; pass --url"))?;
        Ok(self.found_url.get_or_init(|| url))
    }

    fn cloud(&self) -> Option<&str> {
        self.os_cloud.as_deref().filter(|name| !name.is_empty())
    }

    fn profile(&self) -> Result<Profile> {
        Profile::load(self.cloud())
    }

    fn http(&self, url: &Url) -> Result<Http> {
        // Plain HTTP needs nothing of a cloud, whose files may be another user's under sudo.
        Profile::load(self.cloud().filter(|_| url.scheme() == "https"))?.http(url)
    }

    /// Prints `answer` as JSON if that was asked for, and otherwise as the lines that `text` makes.
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> Vec<String>) -> Result<()> {
        let lines = if self.json { vec![serde_json::to_string_pretty(answer)?] } else { text(answer) };
        let mut out = io::BufWriter::new(io::stdout().lock());
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        Ok(out.flush()?)
    }
}

/// A token for this cloud of `clouds.yaml`, or else by the `OS_*` variables.
pub fn sign_in(cloud: Option<&str>) -> Result<HeaderValue> {
    Profile::load(cloud.filter(|name| !name.is_empty()))?.token()
}

fn advice(server: &Url) -> &'static str {
    match server.scheme() {
        "https" => {
            "check that the server runs, and OS_CACERT, OS_CERT and OS_KEY or the cloud's cacert, cert and key"
        }
        _ => "start the server, or name it with --url or DEUTERON_URL",
    }
}
