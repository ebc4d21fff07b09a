//! `deuteron doctor`

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use deuteron_diagnostics::doctor::{DoctorReport, Finding};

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
    let diagnosis: DoctorReport = client.get(&["doctor"], None)?;
    client.print(&diagnosis, |diagnosis| lines(&diagnosis.findings))?;
    Ok(if diagnosis.findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn lines(findings: &[Finding]) -> Vec<String> {
    if findings.is_empty() {
        return vec!["Nothing is wrong.".into()];
    }
    let mut lines = Vec::new();
    for alike in findings.chunk_by(|a, b| a.check == b.check) {
        for Finding { severity, problem, remedy, .. } in alike.iter().take(MAX_SHOWN) {
            lines.extend([format!("{severity}: {problem}"), format!("  {remedy}")]);
        }
        if alike.len() > MAX_SHOWN {
            lines.push(format!("... and {} more like these; --json lists them.", alike.len() - MAX_SHOWN));
        }
    }
    lines
}
