//! Keeps one node's bridges and ports as wanted, and reports what it sees.
//!
//! Its loops run side by side and share only the newest state, so that none waits for another. `reconciler`
//! talks to OVSDB, `connection` to the servers, and `services` to the guests, whose plan `saved_plan` keeps.
//! `vswitchd`, `userspace`, `upcalls`,
//! `fragments` and `conntrack` talk to `ovs-vswitchd`. `appliances` runs tenants' programs, `enrolment` renews the
//! certificate, `health` measures for the doctor, and each of the `features` may have a loop of its own.

mod appliances;
mod capture;
mod connection;
mod conntrack;
mod directory;
mod enrolment;
mod feature;
pub mod features;
mod fragments;
mod health;
mod key_folder;
mod linux;
mod reconciler;
mod saved_plan;
mod server_url;
mod services;
mod settings;
mod state;
mod switch;
mod transaction;
mod tunnel_port;
mod upcalls;
mod userspace;
mod vswitchd;
mod wiring;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use deuteron_topology::Program;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

use appliances::ApplianceProgram;
pub use deuteron_ovsdb::Endpoint;
pub use enrolment::join;
pub use feature::{Feature, Features, VirtualPort};
pub use key_folder::KeyFolder;
pub use server_url::ServerUrl;
use services::Services;
#[cfg(any(test, fuzzing))]
pub use services::fuzzing;
pub use settings::{ApplianceSettings, Nova, ServiceSettings, Settings, Tunnels};
use state::Shared;

/// The features' programs that this machine has.
pub fn installed_programs() -> BTreeMap<Program, PathBuf> {
    let executables = programs(features::ALL).into_iter().map(|program| &program.executable);
    executables.filter_map(|executable| Some((executable.program, executable.find()?))).collect()
}

fn programs(features: Features) -> Vec<&'static ApplianceProgram> {
    features.iter().filter_map(|feature| feature.program()).collect()
}

/// Runs until it is dropped, which leaves the switch, the namespaces and their programs as they are.
/// It fails only on a switch that it cannot use.
pub async fn run(settings: Settings) -> anyhow::Result<Infallible> {
    run_with(settings, features::ALL).await
}

/// As [`run`], with these features in place of the built-in ones.
pub async fn run_with(settings: Settings, features: Features) -> anyhow::Result<Infallible> {
    vswitchd::check(&settings).await?;
    let (report_sender, reports) = watch::channel(None);
    let (internal_port_sender, internal_ports) = watch::channel(userspace::InternalPorts::new());
    let (plan_sender, plans) = watch::channel(None);
    let (link_sender, service_link) = watch::channel(None);
    let shared = Arc::<Shared>::default();
    let saver = settings.services.as_ref().map(|own| {
        shared.directory.send_replace(saved_plan::load(&own.plan_file));
        saved_plan::Saver::new(&own.plan_file, shared.directory.subscribe()).run()
    });
    let services = settings.services.clone().map(|own| Services::start(own, shared.clone(), link_sender));
    let services = OptionFuture::from(services).await;
    let appliances =
        settings.appliances.as_ref().map(|own| appliances::run(own, programs(features), &shared.appliances));
    let sessions = connection::run(&settings, features, reports.clone(), plan_sender, &shared);
    let feature_loops = features.iter().map(|feature| feature.run(&settings, plans.clone(), reports.clone()));
    let mut feature_loops = FuturesUnordered::from_iter(feature_loops);
    tokio::select! {
        Some(never) = feature_loops.next() => Ok(never),
        never = enrolment::renew(&settings, plans.clone()) => Ok(never),
        never = conntrack::run(&settings, plans.clone(), reports.clone(), &shared) => Ok(never),
        never = conntrack::copying::run(&settings, reports.clone(), &shared) => Ok(never),
        never = conntrack::pressure::run(&settings, reports.clone(), &shared) => Ok(never),
        never = health::run(&settings, &shared) => Ok(never),
        never = userspace::run(&settings, plans.clone(), reports.clone(), internal_ports) => Ok(never),
        never = upcalls::run(&settings, reports.clone(), &shared) => Ok(never),
        never = fragments::run(&settings, reports.clone(), &shared) => Ok(never),
        failure = vswitchd::run(&settings) => failure,
        failure = reconciler::run(&settings, features, plans, service_link, report_sender, internal_port_sender, &shared) => failure,
        never = sessions => Ok(never),
        Some(never) = OptionFuture::from(services.map(Services::run)) => Ok(never),
        Some(never) = OptionFuture::from(saver) => Ok(never),
        Some(never) = OptionFuture::from(appliances) => Ok(never),
    }
}
