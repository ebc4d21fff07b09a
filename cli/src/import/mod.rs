//! `deuteron import`

mod sources;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use deuteron_server::import::{Lists, Loss, Plan, Report};
use deuteron_server::resource::Object;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use crate::client::Client;
use sources::OtherSources;

const PAGE: &str = "500";
const IDS_SHOWN: usize = 5;
const TICK: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Neutron's endpoint, such as http://controller:9696
    #[arg(long, value_name = "URL")]
    from: Url,
    #[command(flatten)]
    other_sources: OtherSources,
    /// Check everything and report, but store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: Client,
}

pub fn run(Args { from, other_sources, dry_run, client }: Args) -> Result<ExitCode> {
    let Plan { lists: wanted } = client.get(&["import"], None)?;
    let endpoints = other_sources.0.iter().map(|(prefix, url)| (*prefix, url)).chain([("", &from)]);
    let sources = Vec::from_iter(endpoints.map(|(prefix, url)| (prefix, client.at(url.clone()), url)));
    let mut lists = Lists::new();
    for list in wanted {
        let serving = sources.iter().find(|(prefix, ..)| list.path.starts_with(prefix));
        let (_, source, url) = serving.expect("the last source serves every path");
        let read = |path: &str| {
            read(source, url, path, list.has_pages).with_context(|| format!("cannot read {path}"))
        };
        let items = match list.path.split_once("/*").zip(list.parent_attribute.as_ref()) {
            Some(((parents, rest), attribute)) => {
                let mut all = Vec::new();
                for id in
                    lists.get(parents).into_iter().flatten().filter_map(|parent| parent.get("id")?.as_str())
                {
                    let id: deuteron_topology::Id<()> =
                        id.parse().with_context(|| format!("one of {parents} has no UUID"))?;
                    let mut items = read(&format!("{parents}/{id}{rest}"))?.unwrap_or_default();
                    items
                        .iter_mut()
                        .for_each(|item| drop(item.insert(attribute.clone(), id.to_string().into())));
                    all.extend(items);
                }
                Some(all)
            }
            None => read(&list.path)?,
        };
        lists.extend(items.map(|items| (list.path, items)));
    }
    if !lists.contains_key("networks") {
        bail!("{from} has no /v2.0/networks; give --from the endpoint of the network service");
    }

    eprintln!("{}", if dry_run { "Checking" } else { "Checking and storing" });
    let query = dry_run.then_some(("dry_run", "true"));
    let report: Report = ticking(|| client.post(&["import"], query, &lists))?;
    client.print(&report, lines)?;
    if report.refused > 0 {
        bail!("nothing was imported; correct what was refused in Neutron, or this server's configuration");
    }
    Ok(ExitCode::SUCCESS)
}

/// Nothing if the server has no such list.
fn read(neutron: &Client, endpoint: &Url, path: &str, has_pages: bool) -> Result<Option<Vec<Object>>> {
    let root = endpoint.as_str().trim_end_matches('/').trim_end_matches("/v2.0");
    let (mut all, mut marker) = (Vec::new(), None::<String>);
    loop {
        let mut url = Url::parse(&format!("{root}/v2.0/{path}"))?;
        if has_pages || marker.is_some() {
            url.query_pairs_mut()
                .append_pair("limit", PAGE)
                .extend_pairs(marker.iter().map(|id| ("marker", id)));
        }
        let response = neutron.send(&url, None).with_context(|| format!("cannot ask {endpoint} (--from)"))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND if marker.is_none() => return Ok(None),
            StatusCode::NOT_FOUND => {
                bail!("a record went away meanwhile; stop writes to Neutron, and try again")
            }
            // Anyone else would be shown a part of the cloud as if it were the whole.
            StatusCode::FORBIDDEN => bail!("Neutron refused; the OS_* variables must name an admin"),
            status => bail!("{url} answered {status}"),
        }
        let (page, has_next) = split(response.json().context("the answer is no JSON object")?)?;
        // The link itself may name an address that only a proxy knows, and must not be given the token.
        let last = page.last().and_then(|item| item.get("id")?.as_str()).map(String::from);
        all.extend(page);
        if !has_next || last.is_none() {
            if !all.is_empty() {
                eprintln!("Read {} {path}", all.len());
            }
            return Ok(Some(all));
        }
        if last == marker {
            bail!("{url} gave the same page twice");
        }
        marker = last;
        eprint!(
            "Reading {path}: {}{}",
            all.len(),
            if io::stderr().is_terminal() { "\x1b[K\r" } else { "\n" }
        );
    }
}

/// A page's items, and whether another follows. Its keys cannot be told from its path.
fn split(page: Object) -> Result<(Vec<Object>, bool)> {
    let (links, items): (Vec<_>, Vec<_>) = page.into_iter().partition(|(key, _)| key.ends_with("_links"));
    let mut links = links.iter().filter_map(|(_, links)| links.as_array()).flatten();
    let items = items.into_iter().map(|(_, items)| items).find(Value::is_array);
    let items = serde_json::from_value(items.context("the answer holds no list")?)?;
    Ok((items, links.any(|link| link["rel"] == "next")))
}

pub fn ticking<T>(work: impl FnOnce() -> T) -> T {
    let (working, ended) = mpsc::channel::<()>();
    let start = Instant::now();
    std::thread::spawn(move || {
        while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            eprintln!("Still at work, after {} s", start.elapsed().as_secs());
        }
    });
    let outcome = work();
    drop(working);
    outcome
}

fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let mut section = |title: &str, entries: Vec<String>| {
        if !entries.is_empty() {
            lines.push(format!("{title}:"));
            lines.extend(entries.into_iter().map(|entry| format!("  {entry}")));
        }
    };
    let aliases = report.missing_extensions.chunks(4).map(|aliases| aliases.join(" "));
    section("Extensions that only Neutron offers", aliases.collect());
    section("Not carried", report.losses.iter().map(loss).collect());
    let refusals = report.refusals.iter().map(|it| format!("{} {}: {}", it.path, it.id, it.reason));
    let more = report.refused.checked_sub(report.refusals.len()).filter(|&more| more > 0);
    section("Refused", refusals.chain(more.map(|more| format!("and {more} more"))).collect());
    if report.refused == 0 {
        let counts = report.carried.iter().map(|(path, count)| format!("{count} {path}"));
        section(if report.is_stored { "Imported" } else { "Would import" }, counts.collect());
    }
    lines
}

fn loss(Loss { path, reason, ids }: &Loss) -> String {
    let rest = if ids.len() > IDS_SHOWN { " and more, which --json lists" } else { "" };
    format!("{} of {path}: {reason}: {}{rest}", ids.len(), ids[..ids.len().min(IDS_SHOWN)].join(" "))
}
