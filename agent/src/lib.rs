//! Keeps one node's bridges and ports as wanted, and reports what it sees.
//!
//! Two loops run side by side and share only the newest report and the newest plan, so that
//! neither waits for the other: `keeper` talks to OVSDB, and `link` to the server.

mod datapath;
mod keeper;
mod layout;
mod link;
mod peers;
mod repair;
mod report;
mod server_url;
mod settings;
mod switch;
#[cfg(test)]
mod tests;

use std::convert::Infallible;

use tokio::sync::watch;

pub use deuteron_ovsdb::Endpoint;
pub use server_url::ServerUrl;
pub use settings::{Settings, Tunnels};

/// Runs until it is dropped, which leaves the switch as it is.
pub async fn run(settings: Settings) -> Infallible {
    let (report_sender, reports) = watch::channel(None);
    let (plan_sender, plans) = watch::channel(None);
    tokio::select! {
        never = keeper::run(&settings, plans, report_sender) => never,
        never = link::run(&settings, reports, plan_sender) => never,
    }
}
