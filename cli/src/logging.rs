//! The log, which goes to standard error.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Error, Result};
use tracing_subscriber::EnvFilter;

use crate::config::Config;

const FILTER_VARIABLE: &str = "DEUTERON_LOG";

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    /// One object a line
    Json,
}

#[derive(Debug, Default, clap::Args)]
#[group(id = "logging")]
pub struct Flags {
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<Format>,
    /// Also log each request, the records that it changes and the flows that follow
    #[arg(long)]
    debug: bool,
}

#[derive(Debug)]
pub struct Settings {
    is_json: bool,
    is_debug: bool,
}

impl Settings {
    pub fn read(flags: &Flags, config: &Config) -> Result<Self> {
        let use_json = config.boolean("DEFAULT", "use_json")?.unwrap_or_default();
        Ok(Self {
            is_json: flags.log_format.map_or(use_json, |format| format == Format::Json),
            is_debug: config.boolean("DEFAULT", "debug")?.unwrap_or_default() || flags.debug,
        })
    }
}

pub fn start(flags: &Flags, config: &Config) -> Result<()> {
    let Settings { is_json, is_debug } = Settings::read(flags, config)?;
    let filter = match std::env::var(FILTER_VARIABLE).ok().filter(|filter| !filter.is_empty()) {
        Some(filter) => EnvFilter::try_new(&filter).with_context(|| {
            format!("{FILTER_VARIABLE} is {filter:?}; expected a filter such as info,deuteron_agent=debug")
        })?,
        // Other crates' debug lines can hold queries and passwords.
        None => EnvFilter::new(if is_debug { "info,deuteron=debug" } else { "info" }),
    };
    // It traces whole messages, and those for agents hold pre-shared keys.
    let filter = filter.add_directive("tungstenite=info".parse()?);
    // Complaining of a log that cannot be written would panic, as that goes to the same place.
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    if is_json {
        log.json().flatten_event(true).with_span_list(false).init();
        IS_JSON.store(true, Ordering::Relaxed);
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    } else {
        log.with_ansi(io::stderr().is_terminal()).init();
    }
    Ok(())
}

/// Says why the command ends, whether or not the log has started.
pub fn report_failure(error: &Error) {
    if IS_JSON.load(Ordering::Relaxed) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        eprintln!("deuteron: {error:#}");
    }
}
