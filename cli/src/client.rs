//! How operator commands reach a server.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Url;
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
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<(&str, &str)>) -> Result<T> {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("--url must look like http://HOST:PORT"))?
            .pop_if_empty()
            .extend(["deuteron", "v1"].iter().chain(path));
        url.query_pairs_mut().extend_pairs(query);
        let client = reqwest::blocking::Client::builder().no_proxy().connect_timeout(Duration::from_secs(5));
        let response =
            client.timeout(Duration::from_secs(120)).build()?.get(url).send().with_context(|| {
                format!(
                    "no answer from {}; start the server, or name it with --url or DEUTERON_URL",
                    self.url
                )
            })?;
        let status = response.status();
        if !status.is_success() {
            let body: Value = response.json().unwrap_or_default();
            match body["NeutronError"]["message"].as_str() {
                Some(message) => bail!("{message}"),
                None => bail!("{} answered {status}; is it a Deuteron server?", self.url),
            }
        }
        response.json().with_context(|| format!("cannot read the answer of {}", self.url))
    }

    /// Prints `answer` as JSON if that was asked for, and otherwise as the lines that `text` makes.
    pub fn print<T: Serialize>(&self, answer: &T, text: impl FnOnce(&T) -> Vec<String>) -> Result<()> {
        let lines = if self.json { vec![serde_json::to_string_pretty(answer)?] } else { text(answer) };
        let mut out = io::stdout().lock();
        Ok(lines.iter().try_for_each(|line| writeln!(out, "{line}"))?)
    }
}
