//! `deuteron topology`

use std::process::ExitCode;

use anyhow::Result;
use deuteron_diagnostics::export::{Format, Graph};

use crate::client::Client;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: Client,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print the cloud as a graph
    Export(Export),
}

// Its serde form is the route's query.
#[derive(Debug, clap::Args, serde::Serialize)]
struct Export {
    #[serde(skip)]
    #[arg(long, default_value = "json", value_parser = ["json", "dot", "graphml", "mermaid", "svg"])]
    format: String,
    /// By default all for json and graphml, and logical for the drawings
    #[arg(long, value_parser = ["logical", "physical", "all"])]
    view: Option<String>,
    /// Only this project's records, and what they are attached to
    #[arg(long, value_name = "ID")]
    project: Option<String>,
    /// Only this network, what is on it, and what that is attached to
    #[arg(long, value_name = "NAME|ID")]
    network: Option<String>,
    /// Only this node, what is on it, and what that is attached to
    #[arg(long, value_name = "NAME|ID")]
    node: Option<String>,
    /// Leave out ports and floating IPs, so that a large cloud stays legible
    #[arg(long)]
    without_ports: bool,
}

pub fn run(Args { mut client, command: Command::Export(mut export) }: Args) -> Result<ExitCode> {
    let format: Format = export.format.parse()?;
    client.json |= format == Format::Json;
    export.view.get_or_insert_with(|| format.default_view().to_string());
    let graph: Graph = client.query(&["topology"], &export)?;
    client.print(&graph, |graph| vec![graph.render(format)])?;
    Ok(ExitCode::SUCCESS)
}
