//! What a feature provides to run a program in appliances.

use anyhow::Result;
use deuteron_protocol::appliance::{ApplianceNetwork, AppliancePlan, ApplianceStatus};
use futures_util::future::BoxFuture;
use ipnet::IpNet;

use super::daemon::{Daemon, Executable};
use super::sandbox::Sandbox;

pub struct ApplianceProgram {
    /// The feature whose configuration it takes.
    pub feature: &'static dyn deuteron_protocol::Feature,
    pub executable: Executable,
    /// Makes the service for one appliance.
    pub service: fn(Daemon) -> Box<dyn ApplianceService>,
}

/// Keeps one program in one appliance as configured. Every appliance has a service for each program, and one
/// that finds no configuration in the plan keeps its program stopped.
pub trait ApplianceService: Send {
    /// Called for each new plan. After an error, the appliance stays as it is until the next plan.
    fn configure(&mut self, plan: &AppliancePlan) -> Result<()>;

    /// The prefixes whose packets are dropped unless the program has a route for them.
    fn blackholes(&self) -> Vec<IpNet> {
        Vec::new()
    }

    /// Runs while the namespace still has the addresses of the previous plan.
    fn prepare<'a>(&'a mut self, _: &'a Sandbox) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Runs after each new plan and once a second, and adds what it finds to `status`.
    fn reconcile<'a>(
        &'a mut self,
        sandbox: &'a Sandbox,
        network: &'a ApplianceNetwork,
        status: &'a mut ApplianceStatus,
    ) -> BoxFuture<'a, Result<()>>;

    /// Runs before the appliance is removed.
    fn stop<'a>(&'a mut self, sandbox: &'a Sandbox) -> BoxFuture<'a, Result<()>>;
}
