//! `deuteron doctor`

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use deuteron_diagnostics::doctor::{Ailment, Diagnosis, Severity};

use crate::client::Client;

/// Of one kind. `--json` has them all.
const MAX_SHOWN: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: Client,
}

pub fn run(Args { client }: Args) -> Result<ExitCode> {
    if io::stderr().is_terminal() {
        eprintln!("Reading every switch, and trying the tunnels...");
    }
    let diagnosis: Diagnosis = client.get(&["doctor"], None)?;
    client.print(&diagnosis, |diagnosis| lines(&diagnosis.findings))?;
    Ok(if diagnosis.findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn lines(findings: &[Ailment]) -> Vec<String> {
    if findings.is_empty() {
        return vec!["Nothing is wrong.".into()];
    }
    let mut lines = Vec::new();
    for alike in findings.chunk_by(|a, b| a.check == b.check) {
        for Ailment { severity, problem, remedy, .. } in alike.iter().take(MAX_SHOWN) {
            let severity = if *severity == Severity::Error { "error" } else { "warning" };
            lines.extend([format!("{severity}: {problem}"), format!("  {remedy}")]);
        }
        if alike.len() > MAX_SHOWN {
            lines.push(format!("... and {} more like these; --json lists them.", alike.len() - MAX_SHOWN));
        }
    }
    lines
}
