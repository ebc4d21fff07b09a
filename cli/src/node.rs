//! `deuteron node`

use std::process::ExitCode;

use anyhow::Result;
use deuteron_server::{IssuedToken, Revocation, TokenRequest};
use deuteron_topology::Enrolment;

use crate::client::Client;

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
    /// End a node's connections on every server, and keep it out
    Revoke { name: String },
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
                    "Its switch still forwards: cut it off from the other nodes, and delete its agent."
                        .into(),
                ]
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("", 1)];
    let parse = |(unit, size)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(size);
    units.into_iter().find_map(parse).ok_or("expected a time such as 90s, 15m, 2h or 7d")
}
