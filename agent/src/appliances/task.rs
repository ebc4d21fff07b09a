//! The task that keeps one appliance as planned, and then removes it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use deuteron_protocol::appliance::{AppliancePlan, ApplianceStatus};
use deuteron_topology::{Appliance, Id, Port};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::addressing;
use super::daemon::Daemon;
use super::program::{ApplianceProgram, ApplianceService};
use super::sandbox::Sandbox;
use super::veth::{self, Veth};
use crate::settings::ApplianceSettings;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROBLEM_CHARS: usize = 300;

/// The node's end of an appliance's veth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApplianceInterface {
    pub link: String,
    pub port: Id<Port>,
}

/// What an appliance's task has found.
#[derive(Clone, Default, PartialEq)]
pub struct ObservedState {
    pub interface: Option<ApplianceInterface>,
    pub status: ApplianceStatus,
}

pub type ObservedStates = watch::Sender<BTreeMap<Id<Appliance>, ObservedState>>;

struct ApplianceTask {
    id: Id<Appliance>,
    settings: Arc<ApplianceSettings>,
    all_states: ObservedStates,
    state: ObservedState,
    sandbox: Option<Sandbox>,
    veth: Veth,
    services: Vec<Box<dyn ApplianceService>>,
}

pub async fn run(
    id: Id<Appliance>,
    settings: Arc<ApplianceSettings>,
    programs: Vec<&'static ApplianceProgram>,
    mut plans: watch::Receiver<Option<Arc<AppliancePlan>>>,
    all_states: ObservedStates,
) {
    let service = |it: &&'static ApplianceProgram| (it.service)(Daemon::new(&it.executable, &settings));
    let mut task = ApplianceTask {
        id,
        services: programs.iter().map(service).collect(),
        settings,
        all_states,
        state: ObservedState::default(),
        sandbox: None,
        veth: Veth::default(),
    };
    let (mut current, mut config_error) = (None, None);
    loop {
        let Some(plan) = plans.borrow_and_update().clone() else { break };
        if current.replace(plan.clone()).is_none_or(|previous| !Arc::ptr_eq(&previous, &plan)) {
            config_error = task.configure(&plan, &programs).err().map(|error| format!("{error:#}"));
        }
        let mut status = ApplianceStatus { role: plan.role, ..ApplianceStatus::default() };
        let outcome = match config_error.clone() {
            Some(error) => Err(anyhow::Error::msg(error)),
            None => task.reconcile(&plan, &mut status).await,
        };
        status.problem = task.problem(outcome);
        task.state.status = status;
        task.publish();
        if let Ok(Err(_)) = timeout(CHECK_INTERVAL, plans.changed()).await {
            return;
        }
    }
    task.all_states.send_modify(|all| drop(all.remove(&id)));
    while let Err(error) = task.remove().await {
        task.state.status.problem = task.problem(Err(error));
        sleep(CHECK_INTERVAL).await;
    }
    tracing::info!("removed the appliance {id}");
}

impl ApplianceTask {
    fn configure(&mut self, plan: &AppliancePlan, programs: &[&ApplianceProgram]) -> Result<()> {
        if let Some(key) = plan.config.unknown_keys(programs.iter().map(|it| it.feature)).first() {
            bail!("this agent has no program for the configuration {key:?}; upgrade it");
        }
        self.services.iter_mut().try_for_each(|service| service.configure(plan))
    }

    fn open_sandbox(&mut self) -> Result<Sandbox> {
        let sandbox = Sandbox::open(self.id, &self.settings, self.sandbox.as_ref())?;
        Ok(self.sandbox.insert(sandbox).clone())
    }

    async fn reconcile(&mut self, plan: &AppliancePlan, status: &mut ApplianceStatus) -> Result<()> {
        let (sandbox, network) = (self.open_sandbox()?, &plan.network);
        let link = self.veth.reconcile(&sandbox.namespace, network).await?;
        for service in &mut self.services {
            service.prepare(&sandbox).await?;
        }
        let blackholes = Vec::from_iter(self.services.iter().flat_map(|service| service.blackholes()));
        // One bad route is no reason to stop serving.
        let mut outcome = addressing::reconcile(&link, network, &blackholes).await;
        let interface = Some(ApplianceInterface { link: link.name, port: network.port });
        if self.state.interface != interface {
            self.state.interface = interface;
            self.publish();
        }
        for service in &mut self.services {
            outcome = outcome.and(service.reconcile(&sandbox, network, status).await);
        }
        outcome
    }

    async fn remove(&mut self) -> Result<()> {
        let sandbox = self.open_sandbox()?;
        for service in &mut self.services {
            service.stop(&sandbox).await?;
        }
        veth::remove(&sandbox.namespace).await?;
        sandbox.remove()
    }

    /// The error as text for the status. It is logged if it is new.
    fn problem(&self, outcome: Result<()>) -> Option<String> {
        let text = format!("{:#}", outcome.err()?);
        let printable = text.chars().map(|c| if c.is_control() { ' ' } else { c });
        let problem = String::from_iter(printable.take(MAX_PROBLEM_CHARS));
        if self.state.status.problem.as_ref() != Some(&problem) {
            tracing::error!("the appliance {}: {problem}; trying again", self.id);
        }
        Some(problem)
    }

    fn publish(&self) {
        self.all_states
            .send_if_modified(|all| all.insert(self.id, self.state.clone()).as_ref() != Some(&self.state));
    }
}
