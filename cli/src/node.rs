//! `deuteron node`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use deuteron_protocol::{
    AuthorityKind, AuthorityStatus, AuthoritySummary, IssuedToken, Retirement, Revocation, Rotation,
    TokenRequest,
};
use deuteron_topology::Enrolment;

use crate::client::Client;
use crate::drain;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: Client,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    /// Print a token for `deuteron agent --join-token-file`
    Token {
        /// Make it work once, for this node alone, even if the name has joined before [default: any new nodes]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// How long it lasts, such as 90s, 15m, 2h or 7d
        #[arg(long, default_value = "1h", value_parser = seconds, value_name = "TIME")]
        ttl: u64,
    },
    /// List the nodes that have joined or are revoked
    List,
    /// End a node's connections and tunnels, and keep it out
    Revoke { name: String },
    /// Move routers, HAProxy, strongSwan and flood relays off a node, and wait until it is free
    Drain {
        name: String,
        /// How long to wait, such as 90s or 15m
        #[arg(long, default_value = "5m", value_parser = seconds, value_name = "TIME")]
        timeout: u64,
    },
    /// Let a drained node take work again
    Undrain { name: String },
    /// Spread the active routers evenly over their gateways, which may cut the SNAT connections of those that move
    Rebalance,
    /// Show the nodes' authority and how far a rotation has come, or take a step of one
    Authority {
        #[command(subcommand)]
        step: Option<Step>,
    },
}

#[derive(Debug, clap::Subcommand)]
enum Step {
    /// Begin to move every node to a new authority
    Rotate {
        /// `built-in`, or `files` for [deuteron] next_node_ca_file [default: as the current one]
        #[arg(long, value_parser = kind, value_name = "KIND")]
        to: Option<AuthorityKind>,
    },
    /// Stop trusting the old authority, once every node has moved
    Retire {
        /// Do not wait; the nodes that are behind will need new tokens
        #[arg(long)]
        force: bool,
    },
}

pub fn run(Args { client, verb }: Args) -> Result<ExitCode> {
    match verb {
        Verb::Token { host, ttl } => {
            let issued: IssuedToken =
                client.post(&["join-tokens"], None, &TokenRequest { host, seconds: ttl })?;
            client.print(&issued, |issued| vec![issued.token.clone()])?;
        }
        Verb::List => {
            let line = |Enrolment { host, key, since }: &Enrolment| {
                format!("{since:.0}  {}  {host}", if key.is_some() { "joined " } else { "revoked" })
            };
            let all: Vec<Enrolment> = client.get(&["enrolments"], None)?;
            client.print(&all, |all| all.iter().map(line).collect())?;
        }
        Verb::Revoke { name } => {
            let revoked: Revocation = client.post(&["revocations"], None, &Revocation { host: name })?;
            client.print(&revoked, |Revocation { host }| {
                vec![
                    format!("{host} is revoked, and every token that names no host is withdrawn."),
                    "No node takes its tunnel packets now. Cut it off from any physical network too.".into(),
                ]
            })?;
        }
        Verb::Drain { name, timeout } => drain::drain(&client, &name, Duration::from_secs(timeout))?,
        Verb::Undrain { name } => drain::undrain(&client, &name)?,
        Verb::Rebalance => drain::rebalance(&client)?,
        Verb::Authority { step } => {
            let status: AuthorityStatus = match step {
                None => client.get(&["authority"], None)?,
                Some(Step::Rotate { to }) => {
                    client.post(&["authority", "rotation"], None, &Rotation { to })?
                }
                Some(Step::Retire { force }) => {
                    client.post(&["authority", "retirement"], None, &Retirement { force })?
                }
            };
            client.print(&status, progress)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn progress(status: &AuthorityStatus) -> Vec<String> {
    let AuthorityStatus { current, next, retired, nodes, nodes_behind, servers_behind } = status;
    let line = |role: &str, AuthoritySummary { fingerprint, kind, expires_at }: &AuthoritySummary| {
        let kind = if *kind == AuthorityKind::BuiltIn { "built in" } else { "in files" };
        let until = expires_at.map(|time| format!(", until {time:.0}")).unwrap_or_default();
        format!("{role:7}  {fingerprint:.16}  {kind}{until}")
    };
    let mut lines: Vec<_> = retired.iter().map(|fingerprint| format!("retired  {fingerprint:.16}")).collect();
    lines.push(line("current", current));
    lines.extend(next.iter().map(|next| line("next", next)));
    let done = nodes.saturating_sub(nodes_behind.len());
    if next.is_some() {
        lines.push(format!("{done} of {nodes} nodes have moved to the next authority."));
    } else if !retired.is_empty() {
        lines.push(format!("{done} of {nodes} nodes trust the current authority alone."));
    }
    lines.extend(nodes_behind.iter().map(|host| format!("  waiting for the node {host}")));
    lines.extend(servers_behind.iter().map(|url| format!("  waiting for {url} to get next_node_ca_file")));
    if next.is_some() && nodes_behind.is_empty() && servers_behind.is_empty() {
        lines.push("Now run `deuteron node authority retire`, which also withdraws every token.".into());
    }
    lines
}

fn kind(text: &str) -> Result<AuthorityKind, &'static str> {
    text.parse().map_err(|_| "expected built-in or files")
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("", 1)];
    let parse = |(unit, size)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(size);
    units.into_iter().find_map(parse).ok_or("expected a time such as 90s, 15m, 2h or 7d")
}
