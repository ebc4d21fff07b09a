//! `deuteron topology`

use std::process::ExitCode;

use anyhow::Result;
use deuteron_topology::export::Picture;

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
    /// Print every record, and what it points at
    Export {
        #[arg(long, default_value = "json")]
        format: Format,
    },
}

#[derive(Clone, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Json,
    /// For Graphviz
    Dot,
}

pub fn run(Args { mut client, command: Command::Export { format } }: Args) -> Result<ExitCode> {
    client.json |= format == Format::Json;
    let picture: Picture = client.get(&["topology"], None)?;
    client.print(&picture, |picture| vec![picture.to_dot()])?;
    Ok(ExitCode::SUCCESS)
}
