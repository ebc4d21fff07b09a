//! `deuteron ofctl`

use std::process::ExitCode;

use anyhow::Result;
use deuteron_ofcontroller::operator::{Difference, SwitchDetail, SwitchSummary};

use crate::client::Client;
use crate::operator_api::{Differences, Flows, Switches};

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
    /// Show a bridge's ports
    Show { node: String, bridge: String },
    /// Print the flows that a bridge holds, as ovs-ofctl does
    DumpFlows { node: String, bridge: String },
    /// Compare the switches with what is wanted; exit 1 if they differ
    ///
    /// A line with + is on a switch and not wanted; one with - is wanted and missing.
    Diff { node: Option<String> },
}

pub fn run(Args { client, command }: Args) -> Result<ExitCode> {
    match &command {
        Command::Switches => {
            client.print(&client.get(&["switches"], None)?, |all: &Switches| switch_lines(&all.switches))?;
        }
        Command::Show { node, bridge } => {
            client.print(&client.get(&["switches", node, bridge], None)?, port_lines)?
        }
        Command::DumpFlows { node, bridge } => {
            let flows: Flows = client.get(&["switches", node, bridge, "flows"], None)?;
            client.print(&flows, |dump| dump.flows.clone())?;
        }
        Command::Diff { node } => {
            let found: Differences =
                client.get(&["differences"], node.as_deref().map(|node| ("node", node)))?;
            client.print(&found, |found| found.differences.iter().flat_map(difference_lines).collect())?;
            if !found.differences.is_empty() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn switch_lines(switches: &[SwitchSummary]) -> Vec<String> {
    let row = |switch: &SwitchSummary| {
        let state = match switch {
            SwitchSummary { connected: false, .. } => "disconnected".into(),
            SwitchSummary { in_sync: false, .. } => "being programmed".into(),
            SwitchSummary { refused, .. } if refused.is_empty() => "in sync".into(),
            SwitchSummary { refused, .. } => refused.join("; "),
        };
        [
            switch.node.clone(),
            switch.bridge.clone(),
            switch.datapath_id.clone(),
            switch.flows.to_string(),
            state,
        ]
    };
    table(["NODE", "BRIDGE", "DATAPATH", "FLOWS", "STATE"], switches.iter().map(row))
}

fn port_lines(switch: &SwitchDetail) -> Vec<String> {
    let rows = switch.ports.iter().map(|port| {
        let number = if port.ofport > u32::from(u16::MAX) { "LOCAL".into() } else { port.ofport.to_string() };
        let leads_to = port.attachment.as_ref().map(ToString::to_string).unwrap_or_default();
        [number, port.name.clone(), port.mac.clone(), if port.up { "up" } else { "down" }.into(), leads_to]
    });
    let mut lines = vec![format!("datapath {}", switch.datapath_id)];
    lines.extend(table(["PORT", "NAME", "MAC", "LINK", "LEADS TO"], rows));
    lines
}

fn difference_lines(difference: &Difference) -> Vec<String> {
    let Difference { node, bridge, problem, missing, unwanted } = difference;
    let heading = format!("{node} {bridge}: {}", problem.as_deref().unwrap_or("differs"));
    let missing = missing.iter().map(|flow| format!("-{flow}"));
    [heading].into_iter().chain(missing).chain(unwanted.iter().map(|flow| format!("+{flow}"))).collect()
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().fold(0, |most, row| row[column].len().max(most)));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
