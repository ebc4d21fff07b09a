//! `deuteron reference`, which writes the manual's pages on commands and configuration keys.

mod commands;
mod keys;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::config::keys::{self as declared, Key};
use crate::{Command, features};

const NOTICE: &str = "<!-- Generated from the code. To update it, run `make reference`. -->";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write them, such as docs/reference
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    for (name, page) in pages() {
        std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::write(folder.join(name), page))
            .with_context(|| format!("cannot write {name} into {}", folder.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn pages() -> [(&'static str, String); 2] {
    let commands = commands::page(Command::command());
    let keys = keys::page(&server_keys(), &agent_keys());
    [("commands.md", commands), ("configuration-keys.md", keys)]
        .map(|(name, page)| (name, format!("{NOTICE}\n\n{page}")))
}

fn server_keys() -> Vec<Key> {
    declared::server().into_iter().chain(features::ALL.iter().flat_map(|feature| feature.keys())).collect()
}

fn agent_keys() -> Vec<Key> {
    declared::agent()
        .into_iter()
        .chain(features::ALL.iter().flat_map(|feature| feature.agent_keys()))
        .collect()
}

fn table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        format!("| {} |\n", Vec::from_iter(cells.iter().map(|it| it.replace('|', "\\|"))).join(" | "))
    };
    let rule = vec!["---".into(); heading.len()];
    [heading.iter().map(|&it| it.into()).collect(), rule].into_iter().chain(rows).map(line).collect()
}
