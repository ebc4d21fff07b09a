//! `ovs-vswitchd` itself: its control socket, its version, and its access to this node's key.

mod control;
mod version;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};

use crate::Settings;
pub use control::Control;
use version::Version;

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("Open vSwitch {0} is too old: install {oldest} or later, and restart ovs-vswitchd", oldest = Version::OLDEST)]
struct TooOld(Version);

/// Comes before any change to the switch. One that does not answer now is checked when it does.
pub async fn check(settings: &Settings) -> Result<()> {
    match timeout(FIRST_CHECK_TIMEOUT, connect_and_prepare(settings)).await {
        Ok(Err(error)) if error.is::<TooOld>() => Err(error),
        _ => Ok(()),
    }
}

/// Ends only if the switch is too old.
pub async fn run(settings: &Settings) -> Result<Infallible> {
    let mut logged = None;
    loop {
        let problem = match run_while_connected(settings).await {
            Err(error) if error.is::<TooOld>() => return Err(error),
            outcome => outcome.err().map(|error| format!("{error:#}")),
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
            tracing::warn!("cannot set up ovs-vswitchd: {problem}; trying again");
        }
        logged = problem;
        sleep(RETRY_INTERVAL).await;
    }
}

/// Returns when `ovs-vswitchd` stops.
async fn run_while_connected(settings: &Settings) -> Result<()> {
    connect_and_prepare(settings).await?.closed().await;
    Ok(())
}

async fn connect_and_prepare(settings: &Settings) -> Result<Control> {
    let control = Control::connect(&settings.ovs_run_dir).await?;
    let version = control.version().await?;
    anyhow::ensure!(version >= Version::OLDEST, TooOld(version));
    if let Some(keys) = &settings.keys {
        keys.share_with(control.user)?;
    }
    Ok(control)
}
