//! The loop that follows OVSDB: it repairs the switch, and publishes the report.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use deuteron_ovsdb::{Limits, Operation, Replica};
use deuteron_protocol::{DatapathId, NodePlan, NodeReport};
use deuteron_topology::LogPosition;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::appliances::Plugs;
use crate::repair::{Repair, repair};
use crate::services::Shared;
use crate::switch::{NotReady, Switch};
use crate::userspace::{self, Devices, Homes};
use crate::{Settings, datapath, listener, report};

/// Keeps a quarrel with another program over the same rows from running at full speed.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

struct Keeper<'a> {
    settings: &'a Settings,
    replica: Replica<Switch>,
    service_link: Option<String>,
    plugs: Option<Plugs>,
    next_write: Instant,
    /// What was logged last, so that each is said once.
    failed_steps: Option<String>,
    not_ready: Option<NotReady>,
    faults: BTreeSet<String>,
}

/// The report is `None` whenever the agent does not have a whole view of the switch.
/// It ends only if the switch cannot have the wanted datapath.
pub async fn run(
    settings: &Settings,
    mut plans: watch::Receiver<Option<NodePlan>>,
    mut service_links: watch::Receiver<Option<String>>,
    reports: watch::Sender<Option<Arc<NodeReport>>>,
    homes: watch::Sender<Homes>,
    shared: &Shared,
) -> Result<Infallible> {
    let mut keeper = Keeper {
        settings,
        replica: Replica::new(settings.ovsdb.clone(), Limits::default()),
        service_link: None,
        plugs: None,
        next_write: Instant::now(),
        failed_steps: None,
        not_ready: None,
        faults: BTreeSet::new(),
    };
    let mut devices = Devices::new(homes);
    let (mut throttles, mut full_slots) = (shared.throttles.subscribe(), shared.full_slots.subscribe());
    let mut marks = shared.mark.subscribe();
    let mut plugs = shared.appliances.plugs.subscribe();
    loop {
        keeper.check_datapath().await?;
        let plan = plans.borrow_and_update().clone();
        keeper.service_link.clone_from(&service_links.borrow_and_update());
        keeper.plugs.clone_from(&plugs.borrow_and_update());
        let repair = keeper.needed_repair(plan.as_ref(), *marks.borrow_and_update());
        let has_work = repair.is_some();
        if let Some(repair) = repair.filter(|_| Instant::now() >= keeper.next_write) {
            keeper.write(repair).await;
        }
        // Before the report, which lets a guest run.
        if let Some(switch) = keeper.replica.tables() {
            devices.follow(switch, settings);
        }
        let (metered, full) =
            (throttles.borrow_and_update().iter().copied().collect(), full_slots.borrow_and_update().clone());
        let report = keeper
            .report()
            .map(|report| Arc::new(NodeReport { throttles: metered, full_slots: full, ..report }));
        if let Some(report) = &report {
            shared.directory.send_modify(|directory| directory.follow_report(report));
        }
        reports.send_if_modified(|published| std::mem::replace(published, report.clone()) != report);
        let is_connected = keeper.replica.tables().is_some();
        tokio::select! {
            () = keeper.replica.changed() => {}
            never = listener::open(settings), if !is_connected => match never {},
            Ok(()) = plans.changed() => {}
            Ok(()) = plugs.changed() => {}
            Ok(()) = marks.changed() => {}
            Ok(()) = throttles.changed() => {}
            Ok(()) = full_slots.changed() => {}
            Ok(()) = service_links.changed() => {}
            () = sleep_until(keeper.next_write), if has_work => {}
        }
    }
}

impl Keeper<'_> {
    async fn check_datapath(&mut self) -> Result<()> {
        let Some(switch) = self.replica.tables() else { return Ok(()) };
        let verdict = match datapath::choose(switch, self.settings) {
            Err(reason @ NotReady::NoKernelDatapath) => Err(reason.into()),
            _ => datapath::spare_host(switch, self.settings),
        };
        if let Err(reason) = verdict {
            // The next start must try afresh.
            let mut repair = Repair::default();
            repair.remove_probe(switch);
            self.write(repair).await;
            bail!(reason);
        }
        Ok(())
    }

    fn needed_repair(&self, plan: Option<&NodePlan>, mark: Option<LogPosition>) -> Option<Repair> {
        let switch = self.replica.tables()?;
        let fresh_id = || DatapathId(rand::random_range(1..=u64::MAX));
        // Whatever prevents a repair prevents a report too, and is logged there.
        let mut repair = repair(switch, self.settings, plan, self.service_link.as_deref(), fresh_id).ok()?;
        repair.keep_listeners(switch, &listener::wanted(self.settings));
        repair.reopen(switch, &userspace::unheard(switch));
        repair.keep_mark(switch, mark);
        if let Some(plugs) = &self.plugs {
            repair.keep_plugs(switch, &self.settings.integration_bridge, plugs);
        }
        (!repair.operations.is_empty()).then_some(repair)
    }

    async fn write(&mut self, Repair { mut operations, steps }: Repair) {
        let steps = steps.join("; ");
        operations.push(Operation::comment(&format!("deuteron agent: {steps}")));
        let error = self.replica.transact(&operations).await.err().map(|error| error.to_string());
        match &error {
            None if !steps.is_empty() => tracing::info!("changed the switch: {steps}"),
            Some(error) if self.failed_steps.as_ref() != Some(&steps) => {
                tracing::error!("cannot change the switch ({steps}): {error}; trying again each second");
            }
            _ => {}
        }
        self.next_write =
            Instant::now() + if error.is_none() { PAUSE_AFTER_WRITE } else { PAUSE_AFTER_FAILURE };
        self.failed_steps = error.map(|_| steps);
    }

    fn report(&mut self) -> Option<NodeReport> {
        let switch = self.replica.tables()?;
        let faults = BTreeSet::from_iter(report::faults(switch));
        for fault in faults.difference(&self.faults) {
            tracing::error!("{fault}");
        }
        self.faults = faults;

        let report = report::report(switch, self.settings, self.service_link.as_deref())
            .map(|report| report::without(report, &userspace::unheard(switch)));
        let not_ready = report.as_ref().err().cloned();
        match not_ready.as_ref().filter(|_| not_ready != self.not_ready) {
            Some(reason @ NotReady::UnknownDatapath { .. }) => tracing::error!("{reason}"),
            Some(NotReady::NoKernelDatapath) | None => {}
            Some(reason) => tracing::info!("{reason}"),
        }
        self.not_ready = not_ready;
        report.ok()
    }
}
