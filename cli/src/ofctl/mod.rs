//! `deuteron ofctl`

mod source;
mod text;
pub use text::counted;

use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use deuteron_diagnostics::ofctl::{
    Differences, DumpOptions, Listing, OverrideFilter, Overrides, RecordFlows, Switches, WaitQuery,
};
use deuteron_ofcontroller::operator::{BridgeFilter, OverrideCommand, Synchronised};
use deuteron_openflow::{Flow, ParseError, Selector, port};
use serde_json::json;

use crate::client::Client;
use source::Source;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: Client,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List every node's bridges
    Switches,
    /// Show a bridge's ports, and what each leads to
    Show(Switch),
    /// Print a bridge's flows as ovs-ofctl does, or one record's on all nodes
    #[command(mut_arg("words", |words| words.required(false).required_unless_present("record")))]
    DumpFlows {
        #[command(flatten)]
        dump: Dump,
        /// Only the flows that this record causes: a name, KIND:NAME or an id. Needs no NODE BRIDGE
        #[arg(long = "for", value_name = "RECORD")]
        record: Option<String>,
    },
    /// Print the counters of a bridge's ports; the filter is a port's number
    DumpPorts(Dump),
    /// Print a bridge's groups; the filter is a group's id
    DumpGroups(Dump),
    /// Print a bridge's meters; the filter is a meter's id
    DumpMeters(Dump),
    /// Print the counters of the tables in use; the filter is a table's number
    DumpTables(Dump),
    /// Print a bridge's flow changes, port changes and packet-ins until interrupted
    Monitor(Dump),
    /// Compare the switches with what is wanted; exit 1 if they differ
    ///
    /// A line with + is on a switch and not wanted; one with - is wanted and missing.
    Diff(Where),
    /// Wait until every connected bridge has confirmed all that was written before; exit 1 if one has not
    Wait {
        /// Give up after this many seconds, at most 600
        #[arg(long, value_name = "SECONDS", default_value_t = WaitQuery::default_seconds())]
        timeout: u64,
    },
    /// Repair the switches now, and print what differed; exit 1 if one cannot be read
    Resync(Where),
    /// List the recent repairs of what someone else changed
    Repairs,
    /// Add a flow as an override, until it is cleared or the server restarts
    AddFlow { node: String, bridge: String, flow: String },
    /// Hide the flows that a filter selects, until that is cleared or the server restarts
    DelFlows {
        node: String,
        bridge: String,
        filter: String,
        /// Only the flow with exactly this match and priority
        #[arg(long)]
        strict: bool,
    },
    /// List the overrides
    Overrides,
    /// Clear every override, or some
    ClearOverrides {
        #[command(flatten)]
        place: Where,
        /// Only this one
        #[arg(long)]
        id: Option<u32>,
    },
}

#[derive(Debug, clap::Args)]
struct Switch {
    /// NODE BRIDGE, or with no server unix:PATH or tcp:HOST:PORT
    #[arg(value_name = "SWITCH", required = true, num_args = 1..=2)]
    words: Vec<String>,
}

#[derive(Debug, clap::Args)]
struct Dump {
    /// NODE BRIDGE [FILTER], or with no server unix:PATH [FILTER] or tcp:HOST:PORT [FILTER]
    #[arg(value_name = "SWITCH", required = true, num_args = 1..=3)]
    words: Vec<String>,
    /// Name tables, registers and ports, and the record that caused each flow
    #[arg(long)]
    explain: bool,
    /// Leave out the counters of flows, groups and meters
    #[arg(long)]
    no_stats: bool,
}

#[derive(Debug, clap::Args)]
struct Where {
    node: Option<String>,
    bridge: Option<String>,
}

impl From<Where> for BridgeFilter {
    fn from(Where { node, bridge }: Where) -> Self {
        Self { node, bridge }
    }
}

impl Dump {
    fn options(&self, filter: Option<&str>) -> DumpOptions {
        DumpOptions {
            filter: filter.unwrap_or_default().into(),
            stats: !self.no_stats,
            explain: self.explain,
        }
    }

    fn of_flows(&self) -> Result<(Source, DumpOptions)> {
        let (source, filter) = Source::parse(&self.words, self.explain)?;
        filter.map(check::<Selector>).transpose()?;
        Ok((source, self.options(filter)))
    }
}

pub fn run(Args { client, command }: Args) -> Result<ExitCode> {
    let client = &client;
    let mut succeeded = true;
    match command {
        Command::Switches => {
            client.print(&client.get(&["switches"], None)?, |all: &Switches| text::switches(&all.switches))?
        }
        Command::Show(Switch { words }) => match Source::parse(&words, false)? {
            (source, None) => client.print(&source.show(client)?, text::ports)?,
            (_, Some(extra)) => bail!("show takes nothing after the socket; leave out {extra:?}"),
        },
        Command::DumpFlows { dump, record: Some(record) } => succeeded = dump_record(client, &dump, &record)?,
        Command::DumpFlows { dump, record: None } => {
            let (source, options) = dump.of_flows()?;
            client.print(&source.flows(client, &options)?, |dump| text::flows(&dump.flows))?;
        }
        Command::DumpPorts(dump) => list(client, &dump, Listing::Ports)?,
        Command::DumpGroups(dump) => list(client, &dump, Listing::Groups)?,
        Command::DumpMeters(dump) => list(client, &dump, Listing::Meters)?,
        Command::DumpTables(dump) => list(client, &dump, Listing::Tables)?,
        Command::Monitor(dump) => {
            let (source, options) = dump.of_flows()?;
            match source.monitor(client, &options)? {}
        }
        Command::Diff(place) => {
            let found: Differences = client.query(&["differences"], &BridgeFilter::from(place))?;
            client.print(&found, |found| text::differences(&found.differences, "differs"))?;
            succeeded = found.differences.is_empty();
        }
        Command::Wait { timeout } => {
            let outcome: Synchronised = client.query(&["sync"], &WaitQuery { seconds: timeout })?;
            client.print(&outcome, text::lateness)?;
            succeeded = outcome.confirmed;
        }
        Command::Resync(place) => {
            let found: Differences = client.post(&["repairs"], None, &BridgeFilter::from(place))?;
            client.print(&found, |found| text::differences(&found.differences, "repaired"))?;
            succeeded = found.differences.iter().all(|difference| difference.problem.is_none());
        }
        Command::Repairs => client.print(&client.get(&["repairs"], None)?, text::repairs)?,
        Command::AddFlow { node, bridge, flow } => {
            check::<Flow>(&flow)?;
            set_override(client, &node, &bridge, OverrideCommand::AddFlow { flow })?;
        }
        Command::DelFlows { node, bridge, filter, strict } => {
            check::<Selector>(&filter)?;
            set_override(client, &node, &bridge, OverrideCommand::DelFlows { filter, strict })?;
        }
        Command::Overrides => client
            .print(&client.get(&["overrides"], None)?, |all: &Overrides| text::overrides(&all.overrides))?,
        Command::ClearOverrides { place, id } => {
            let chosen = OverrideFilter { place: place.into(), id };
            let cleared: Overrides = client.post(&["overrides", "clear"], None, &chosen)?;
            client.print(&cleared, |cleared| cleared.overrides.iter().map(text::cleared).collect())?;
        }
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says whether every bridge could be read.
fn dump_record(client: &Client, dump: &Dump, record: &str) -> Result<bool> {
    let (place, filter) = match dump.words.as_slice() {
        [] => (None, None),
        words => match Source::parse(words, dump.explain)? {
            (Source::Server { node, bridge }, filter) => (Some((node, bridge)), filter),
            _ => bail!("only a server knows records; with --for, give NODE BRIDGE or nothing"),
        },
    };
    filter.map(check::<Selector>).transpose()?;
    let (node, bridge) = place.unzip();
    let mut query = serde_json::to_value(dump.options(filter))?;
    (query["record"], query["node"], query["bridge"]) = (json!(record), json!(node), json!(bridge));
    let found: RecordFlows = client.query(&["flows"], &query)?;
    client.print(&found, text::record_flows)?;
    Ok(found.bridges.iter().all(|bridge| bridge.problem.is_none()))
}

fn list(client: &Client, dump: &Dump, listing: Listing) -> Result<()> {
    let (source, filter) = Source::parse(&dump.words, dump.explain)?;
    // `ovs-ofctl` writes these as `meter=1` and `group_id=1`.
    let only = filter.map(|filter| match filter.rsplit('=').next().unwrap_or(filter) {
        "LOCAL" => Ok(port::LOCAL),
        number => number.parse().map_err(|_| anyhow!("the filter {filter:?} is not a number")),
    });
    let only = only.transpose()?;
    let mut listed = source.list(client, listing, &dump.options(None))?;
    listed.entries.retain(|entry| only.is_none_or(|id| id == entry.id));
    client.print(&listed, |listed| text::entries(&listed.entries))
}

fn set_override(client: &Client, node: &str, bridge: &str, command: OverrideCommand) -> Result<()> {
    let change = client.post(&["switches", node, bridge, "overrides"], None, &command)?;
    client.print(&change, text::override_change)
}

/// The error shows the text, with the bad token underlined.
fn check<T: FromStr<Err = ParseError>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: ParseError| {
        let before = text.get(..error.offset).unwrap_or_default().chars().count();
        let mark = "^".repeat(error.token.chars().count().max(1));
        anyhow!("{error}\n  {}\n  {:before$}{mark}", text.replace(char::is_control, " "), "")
    })
}
