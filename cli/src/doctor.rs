//! `deuteron doctor`

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use deuteron_diagnostics::doctor::{DoctorReport, Finding};
use deuteron_topology::plain;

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
        eprintln!("Reading every switch, and sending probes...");
    }
    let diagnosis: DoctorReport = client.get(&["doctor"], None)?;
    client.print(&diagnosis, |diagnosis| lines(&diagnosis.findings))?;
    Ok(if diagnosis.findings.iter().all(|finding| finding.is_deliberate) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn lines(findings: &[Finding]) -> Vec<String> {
    if findings.is_empty() {
        return vec!["Nothing is wrong.".into()];
    }
    let mut lines = Vec::new();
    for alike in findings.chunk_by(|a, b| a.check == b.check) {
        for Finding { severity, problem, remedy, commands, is_deliberate, .. } in alike.iter().take(MAX_SHOWN)
        {
            let heading = if *is_deliberate { "note".into() } else { severity.to_string() };
            lines.push(format!("{heading}: {}", plain(problem)));
            for line in remedy.lines() {
                let indent = if commands.iter().any(|command| command.line == line) { "    " } else { "  " };
                lines.push(format!("{indent}{}", plain(line)));
            }
        }
        if alike.len() > MAX_SHOWN {
            lines.push(format!("... and {} more like these; --json lists them.", alike.len() - MAX_SHOWN));
        }
    }
    lines
}
