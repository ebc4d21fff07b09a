//! The loop that follows OVSDB: it reconciles the switch with the settings and the plan, and publishes the report.

mod appliance_ports;
mod bfd;
mod bridges;
mod controllers;
mod datapath;
mod diff;
mod feature_ports;
mod layout;
mod listener;
mod log_position;
mod managers;
mod ports;
mod reopen;
mod report;
mod ssl;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Result, bail};
use deuteron_protocol::{DatapathId, DecodeError, NodePlan, NodeReport};
use deuteron_topology::LogPosition;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::Settings;
use crate::appliances::ApplianceInterfaces;
use crate::feature::Features;
use crate::state::{Plans, Shared};
use crate::switch::{NotReady, Switch};
use crate::transaction::{Transaction, Writer};
use crate::userspace::{self, Devices, InternalPorts};
use crate::wiring::Wiring;
use bfd::NewEchoes;
pub use managers::OS_VIF;

struct Reconciler<'a> {
    settings: &'a Settings,
    features: Features,
    writer: Writer<Switch>,
    service_link: Option<String>,
    interfaces: Option<ApplianceInterfaces>,
    new_echoes: NewEchoes,
    /// What was logged last, so that each is said once.
    config_errors: Vec<DecodeError>,
    not_ready: Option<NotReady>,
    port_errors: BTreeSet<String>,
}

/// It ends only if the switch cannot have the wanted datapath.
pub async fn run(
    settings: &Settings,
    features: Features,
    mut plans: Plans,
    mut service_links: watch::Receiver<Option<String>>,
    reports: watch::Sender<Option<Arc<NodeReport>>>,
    internal_ports: watch::Sender<InternalPorts>,
    shared: &Shared,
) -> Result<Infallible> {
    let mut reconciler = Reconciler {
        settings,
        features,
        writer: Writer::new(&settings.ovsdb),
        service_link: None,
        interfaces: None,
        new_echoes: NewEchoes::default(),
        config_errors: Vec::new(),
        not_ready: None,
        port_errors: BTreeSet::new(),
    };
    let mut devices = Devices::new(internal_ports);
    let (mut throttles, mut full_slots) = (shared.throttles.subscribe(), shared.full_slots.subscribe());
    let mut log_positions = shared.log_position.subscribe();
    let mut interfaces = shared.appliances.interfaces.subscribe();
    loop {
        reconciler.check_datapath().await?;
        let plan = plans.borrow_and_update().clone();
        reconciler.service_link.clone_from(&service_links.borrow_and_update());
        reconciler.interfaces.clone_from(&interfaces.borrow_and_update());
        reconciler.follow_echoes();
        let transaction = reconciler.diff(plan.as_ref(), *log_positions.borrow_and_update());
        let has_work = transaction.is_some();
        if let Some(transaction) = transaction {
            reconciler.writer.commit_if_due(transaction).await;
        }
        reconciler.follow_echoes();
        // Before the report, which lets a guest run.
        if let Some(switch) = reconciler.writer.replica.tables() {
            devices.follow(switch, settings);
        }
        let (metered, full) =
            (throttles.borrow_and_update().iter().copied().collect(), full_slots.borrow_and_update().clone());
        let report = reconciler
            .report()
            .map(|report| Arc::new(NodeReport { throttles: metered, full_slots: full, ..report }));
        if let Some(report) = &report {
            shared.directory.send_modify(|directory| directory.apply_report(report));
        }
        reports.send_if_modified(|published| std::mem::replace(published, report.clone()) != report);
        let wiring =
            reconciler.writer.replica.tables().map(|it| Wiring::of(it, reconciler.not_ready.clone()));
        shared.wiring.send_replace(wiring.unwrap_or_default());
        let is_connected = reconciler.writer.replica.tables().is_some();
        let echo_due = reconciler.new_echoes.next_deadline();
        tokio::select! {
            () = reconciler.writer.replica.changed() => {}
            never = listener::open(settings), if !is_connected => match never {},
            Ok(()) = plans.changed() => {}
            Ok(()) = interfaces.changed() => {}
            Ok(()) = log_positions.changed() => {}
            Ok(()) = throttles.changed() => {}
            Ok(()) = full_slots.changed() => {}
            Ok(()) = service_links.changed() => {}
            () = sleep_until(reconciler.writer.next_write), if has_work => {}
            () = sleep_until(echo_due.unwrap_or_else(Instant::now)), if echo_due.is_some() => {}
        }
    }
}

impl Reconciler<'_> {
    async fn check_datapath(&mut self) -> Result<()> {
        let Some(switch) = self.writer.replica.tables() else { return Ok(()) };
        let result = match datapath::choose(switch, self.settings) {
            Err(reason @ NotReady::NoKernelDatapath) => Err(reason.into()),
            _ => datapath::check_host_addresses(switch, self.settings),
        };
        if let Err(reason) = result {
            // The next start must try afresh.
            let mut transaction = Transaction::default();
            transaction.remove_probe(switch);
            self.writer.commit(transaction).await;
            bail!(reason);
        }
        Ok(())
    }

    fn follow_echoes(&mut self) {
        if let Some((switch, tunnels)) = self.writer.replica.tables().zip(self.settings.tunnels.as_ref()) {
            self.new_echoes.follow(switch, tunnels, Instant::now());
        }
    }

    fn diff(&mut self, plan: Option<&NodePlan>, position: Option<LogPosition>) -> Option<Transaction> {
        let switch = self.writer.replica.tables()?;
        let (link, fresh_id) =
            (self.service_link.as_deref(), || DatapathId(rand::random_range(1..=u64::MAX)));
        // Whatever prevents a transaction prevents a report too, and is logged there.
        let (mut transaction, errors) =
            diff::diff(switch, self.settings, self.features, plan, link, fresh_id).ok()?;
        for error in errors.iter().filter(|error| !self.config_errors.contains(error)) {
            tracing::error!("{error}");
        }
        self.config_errors = errors;
        transaction.reconcile_listeners(switch, &listener::wanted(self.settings));
        transaction.reopen(switch, &userspace::recreated_devices(switch));
        transaction.store_log_position(switch, position);
        if let Some(interfaces) = &self.interfaces {
            transaction.reconcile_appliance_ports(switch, &self.settings.integration_bridge, interfaces);
        }
        (!transaction.is_empty()).then_some(transaction)
    }

    fn report(&mut self) -> Option<NodeReport> {
        let switch = self.writer.replica.tables()?;
        let port_errors = BTreeSet::from_iter(report::port_errors(switch));
        for error in port_errors.difference(&self.port_errors) {
            tracing::error!("{error}");
        }
        self.port_errors = port_errors;

        let report = report::report(switch, self.settings, self.features, self.service_link.as_deref())
            .map(|report| report::without(report, &userspace::recreated_devices(switch)))
            .map(|report| self.new_echoes.withhold(report));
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
