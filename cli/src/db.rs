//! `deuteron db`

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use deuteron_server::backup::{self, Existing, Summary};

use crate::config::Config;
use crate::config::server::{Flags, base_of_macs, database, trust_state_file};
use crate::import::ticking;

const MAX_SHOWN: usize = 50;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The server's configuration, which names the database
    #[arg(long, global = true, visible_alias = "config-dir", value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// As for serve [default: SQLite in the state folder]
    #[arg(long, global = true, value_name = "URL")]
    database: Option<String>,
    /// As for serve
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Copy every record to a file, even while servers run; exit 1 if one has a fault
    Backup { file: PathBuf },
    /// Make a database hold a backup's records, and keep later revocations; the switches follow
    Restore {
        file: PathBuf,
        /// Go ahead although the database has records, which are lost
        #[arg(long)]
        replace: bool,
    },
    /// Load every record of the database, or of a backup; exit 1 if one has a fault
    Check {
        file: Option<PathBuf>,
        /// Take the steps that a check offers, in one commit
        #[arg(long, conflicts_with = "file")]
        mend: bool,
    },
    /// Let an empty, other or older database program the switches, which lose what it lacks
    Accept,
}

pub fn run(Args { action, config_file, database: named, state_dir, json }: Args) -> Result<ExitCode> {
    let flags = Flags { database: named, state_dir, ..Flags::default() };
    let config = Config::load_with_defaults(&config_file, flags.state_dir.as_deref())?;
    let (url, trust_state_file, base_mac) =
        (database(&config, &flags)?, trust_state_file(&config, &flags)?, base_of_macs(&config)?);
    let trust_state_file = trust_state_file.as_deref();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let progress = |step: &str| eprintln!("{step}");
    let (verb, summary) = match &action {
        Action::Backup { file } => {
            ("Saved", ticking(|| runtime.block_on(backup::save(&url, file, progress)))?)
        }
        Action::Restore { file, replace } => {
            let existing = if *replace { Existing::Replace } else { Existing::Refuse };
            (
                "Restored",
                ticking(|| {
                    runtime.block_on(backup::restore(&url, file, existing, trust_state_file, progress))
                })?,
            )
        }
        Action::Check { file: Some(file), .. } => {
            ("Checked", ticking(|| backup::check_file(file, progress))?)
        }
        Action::Check { file: None, mend: true } => {
            let (steps, summary) = ticking(|| runtime.block_on(backup::repair(&url, base_mac, progress)))?;
            steps.iter().for_each(|step| eprintln!("Done: {step}"));
            ("Checked", summary)
        }
        Action::Check { file: None, mend: false } => {
            ("Checked", ticking(|| runtime.block_on(backup::check(&url, base_mac, progress)))?)
        }
        Action::Accept => {
            let notes = runtime.block_on(backup::accept(&url, trust_state_file))?;
            eprintln!("The switches will now be programmed from {url}");
            notes.iter().for_each(|note| eprintln!("{note}"));
            return Ok(ExitCode::SUCCESS);
        }
    };
    let text = if json { serde_json::to_string_pretty(&summary)? } else { lines(verb, &summary).join("\n") };
    writeln!(io::stdout(), "{text}")?;
    let has_failed = summary.faults().next().is_some() && !matches!(action, Action::Restore { .. });
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn lines(verb: &str, summary: &Summary) -> Vec<String> {
    let (total, faults) = (summary.records.values().sum::<usize>(), summary.faults().count());
    let mut lines = vec![format!("{verb} {total} records at revision {}:", summary.revision.0)];
    lines.extend(summary.records.iter().map(|(kind, count)| format!("  {count} {kind}")));
    lines.push(if faults == 0 { "No faults".into() } else { "Faults:".into() });
    lines.extend(truncated(summary.faults().collect()));
    if !summary.preserved.is_empty() {
        lines.push("Nodes:".into());
        lines.extend(truncated(summary.preserved.iter().collect()));
    }
    if !summary.repairs.is_empty() {
        lines.push(
            "Make a copy with the database's own tools, and then `deuteron db check --mend` will:".into(),
        );
        lines.extend(truncated(summary.repairs.iter().collect()));
    }
    lines
}

fn truncated(all: Vec<&String>) -> Vec<String> {
    let mut lines: Vec<_> = all.iter().take(MAX_SHOWN).map(|line| format!("  {line}")).collect();
    if all.len() > MAX_SHOWN {
        lines.push(format!("  and {} more, which --json lists", all.len() - MAX_SHOWN));
    }
    lines
}
