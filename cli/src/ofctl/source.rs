//! Where a bridge is read: through the server, or straight from its socket.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use deuteron_diagnostics::ofctl::{
    BridgeReader, DumpOptions, Entries, Flows, HEARTBEAT, Listing, Monitor, MonitorEntry, MonitorLine,
    SwitchDetail,
};
use tokio::net::{TcpStream, UnixStream};

use super::text;
use crate::client::Client;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Source {
    Server { node: String, bridge: String },
    Socket(Socket),
}

/// `unix:PATH` or `tcp:HOST:PORT`.
pub struct Socket(String);

impl Source {
    /// Also returns the word that follows the switch.
    pub fn parse(words: &[String], needs_names: bool) -> Result<(Self, Option<&str>)> {
        let (source, rest) = match words {
            [socket, rest @ ..] if socket.starts_with("unix:") || socket.starts_with("tcp:") => {
                if needs_names {
                    bail!("only a server knows names; leave out --explain, or give NODE BRIDGE");
                }
                (Self::Socket(Socket(socket.clone())), rest)
            }
            [node, bridge, rest @ ..] => (Self::Server { node: node.clone(), bridge: bridge.clone() }, rest),
            _ => bail!(
                "give NODE BRIDGE, as `deuteron ofctl switches` lists them, or unix:PATH or tcp:HOST:PORT"
            ),
        };
        match rest {
            [_, extra, ..] => bail!("{extra:?} is one word too many; join a filter's parts with commas"),
            _ => Ok((source, rest.first().map(String::as_str))),
        }
    }

    pub fn show(&self, client: &Client) -> Result<SwitchDetail> {
        match self {
            Self::Server { node, bridge } => client.get(&["switches", node, bridge], None),
            Self::Socket(socket) => socket.read(async |view| Ok(view.show().await?)),
        }
    }

    pub fn flows(&self, client: &Client, options: &DumpOptions) -> Result<Flows> {
        match self {
            Self::Server { node, bridge } => client.query(&["switches", node, bridge, "flows"], options),
            Self::Socket(socket) => socket.read(async |view| Ok(Flows { flows: view.flows(options).await? })),
        }
    }

    pub fn list(&self, client: &Client, listing: Listing, options: &DumpOptions) -> Result<Entries> {
        match self {
            Self::Server { node, bridge } => {
                let name = listing.to_string();
                client.query(&["switches", node, bridge, &name], options)
            }
            Self::Socket(socket) => {
                socket.read(async |view| Ok(Entries { entries: view.list(listing, options).await? }))
            }
        }
    }

    pub fn monitor(&self, client: &Client, options: &DumpOptions) -> Result<Infallible> {
        let is_json = client.json;
        let begin = || writeln!(io::stderr(), "monitoring; end with Ctrl-C");
        let print = |monitor_entry: &MonitorEntry| {
            let line = if is_json {
                serde_json::to_string(monitor_entry)?
            } else {
                text::monitor_entry(monitor_entry)
            };
            writeln!(io::stdout(), "{line}")
        };
        match self {
            Self::Server { node, bridge } => {
                let response = client.stream(&["switches", node, bridge, "monitor"], options)?;
                begin()?;
                for line in BufReader::new(response).lines().map_while(Result::ok).filter(|it| !it.is_empty())
                {
                    match serde_json::from_str(&line).context("cannot read the server's answer")? {
                        MonitorLine::MonitorEntry(monitor_entry) => print(&monitor_entry)?,
                        MonitorLine::End { error } => bail!(error),
                    }
                }
                bail!("the connection to the server ended")
            }
            Self::Socket(socket) => socket.read(async |view| {
                let mut monitor = Monitor::direct(view, options).await?;
                begin()?;
                loop {
                    monitor.next(HEARTBEAT).await?.iter().try_for_each(print)?;
                }
            }),
        }
    }
}

impl Socket {
    fn read<T>(&self, read: impl AsyncFnOnce(BridgeReader) -> Result<T>) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await;
            let view = opened.context("it does not answer").flatten().with_context(|| {
                format!(
                    "cannot reach the switch at {}; check that ovs-vswitchd runs, and allows OpenFlow13",
                    self.0
                )
            })?;
            read(view).await
        })
    }

    async fn open(&self) -> Result<BridgeReader> {
        Ok(match self.0.strip_prefix("unix:") {
            Some(path) => BridgeReader::direct(UnixStream::connect(path).await?).await?,
            None => {
                BridgeReader::direct(TcpStream::connect(self.0.trim_start_matches("tcp:")).await?).await?
            }
        })
    }
}
