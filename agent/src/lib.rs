//! Keeps one node's bridges and ports as wanted, and reports what it sees.
//!
//! Its loops run side by side and share only the newest state, so that none waits for another:
//! `keeper` talks to OVSDB, `vswitchd`, `userspace`, `upcalls`, `fragments` and `conntrack` to `ovs-vswitchd`,
//! `links` to the servers, and `services` to the guests. `appliances` runs tenants' programs, and `membership`
//! renews the certificate.

mod appliances;
mod conntrack;
mod control;
mod datapath;
mod fragments;
mod keeper;
mod layout;
mod link;
mod links;
mod listener;
mod membership;
mod namespace;
mod peers;
mod repair;
mod report;
mod server_url;
mod services;
mod settings;
mod switch;
mod sysctl;
#[cfg(test)]
mod tests;
mod upcalls;
mod userspace;
mod version;
mod veth;
mod vswitchd;

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::watch;

pub use appliances::installed_programs;
pub use deuteron_ovsdb::Endpoint;
pub use membership::{KeyFolder, join};
pub use server_url::ServerUrl;
#[cfg(any(test, fuzzing))]
pub use services::fuzzing;
use services::{Services, Shared};
pub use settings::{ApplianceSettings, Nova, ServiceSettings, Settings, Tunnels};

/// Runs until it is dropped, which leaves the switch, the namespaces and their programs as they are.
/// It fails only on a switch that it cannot use.
pub async fn run(settings: Settings) -> anyhow::Result<Infallible> {
    vswitchd::check(&settings).await?;
    let (report_sender, reports) = watch::channel(None);
    let (home_sender, homes) = watch::channel(userspace::Homes::new());
    let (plan_sender, plans) = watch::channel(None);
    let (link_sender, service_link) = watch::channel(None);
    let shared = Arc::<Shared>::default();
    let services = settings.services.clone().map(|own| Services::start(own, shared.clone(), link_sender));
    let services = OptionFuture::from(services).await;
    let appliances = settings.appliances.as_ref().map(|own| appliances::run(own, &shared.appliances));
    let links = async {
        conntrack::wait_for_socket(&settings).await;
        links::run(&settings, reports.clone(), plan_sender, &shared).await
    };
    tokio::select! {
        never = membership::renew(&settings, plans.clone()) => Ok(never),
        never = conntrack::run(&settings, plans.clone(), reports.clone(), &shared) => Ok(never),
        never = userspace::run(&settings, plans.clone(), reports.clone(), homes) => Ok(never),
        never = upcalls::run(&settings, reports.clone(), &shared) => Ok(never),
        never = fragments::run(&settings, reports.clone(), &shared) => Ok(never),
        failure = vswitchd::run(&settings) => failure,
        failure = keeper::run(&settings, plans, service_link, report_sender, home_sender, &shared) => failure,
        never = links => Ok(never),
        Some(never) = OptionFuture::from(services.map(Services::run)) => Ok(never),
        Some(never) = OptionFuture::from(appliances) => Ok(never),
    }
}
