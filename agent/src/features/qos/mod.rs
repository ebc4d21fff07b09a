//! QoS: offers the node's bandwidth and packet rate, and keeps the uplinks' queues for minimum bandwidth rules.

mod queues;
mod tables;

use std::collections::BTreeMap;
use std::convert::Infallible;

use deuteron_protocol::features::qos::{self as protocol, Queues};
use deuteron_topology::{Capabilities, Datapath, RuleDirection};
use futures_util::future::BoxFuture;
use tokio::time::sleep_until;

use crate::feature::Feature;
use crate::settings::Settings;
use crate::state::{Plans, Reports};
use crate::transaction::{Transaction, Writer};
use tables::QueueTables;

/// What the operator offers. It goes in [`Settings::features`].
#[derive(Clone, Debug, Default)]
pub struct QosSettings {
    /// The kilobits a second that each physical network's uplink can send.
    pub bandwidths: BTreeMap<String, u32>,
    /// The thousands of packets a second that the switch can process.
    pub packet_rates: BTreeMap<RuleDirection, u32>,
    /// Nova's name for this node in Placement.
    pub hypervisor: String,
}

pub struct Qos;

impl Feature for Qos {
    fn protocol(&self) -> &'static dyn deuteron_protocol::Feature {
        &protocol::Qos
    }

    fn capabilities(&self, settings: &Settings, datapath: Datapath, capabilities: &mut Capabilities) {
        let own: QosSettings = settings.features.get();
        // The userspace datapath ignores queues.
        if datapath == Datapath::System {
            capabilities.bandwidths.clone_from(&own.bandwidths);
        }
        capabilities.packet_rates.clone_from(&own.packet_rates);
        let has_capacity = !capabilities.bandwidths.is_empty() || !own.packet_rates.is_empty();
        capabilities.hypervisor = has_capacity.then(|| own.hypervisor.clone());
    }

    fn run<'a>(&self, settings: &'a Settings, plans: Plans, reports: Reports) -> BoxFuture<'a, Infallible> {
        Box::pin(async move {
            reconcile_queues(settings, plans, reports).await;
            std::future::pending().await
        })
    }
}

/// Without a plan, the queues stay as they are. On a node that offers no bandwidth this returns once it has
/// removed any old queues, so that OVSDB has no second client to update.
async fn reconcile_queues(settings: &Settings, mut plans: Plans, mut reports: Reports) {
    let offers_bandwidth = !settings.features.get::<QosSettings>().bandwidths.is_empty();
    drop(plans.wait_for(Option::is_some).await);
    let (mut writer, mut was_decoded) = (Writer::<QueueTables>::new(&settings.ovsdb), true);
    loop {
        let config =
            plans.borrow_and_update().as_ref().map_or(Ok(None), |plan| plan.features.get::<Queues>());
        if let (true, Err(error)) = (std::mem::replace(&mut was_decoded, config.is_ok()), &config) {
            tracing::error!("{error}");
        }
        let (report, mut transaction) = (reports.borrow_and_update().clone(), Transaction::default());
        if let (Ok(Some(Queues(wanted))), Some(report), Some(tables)) =
            (config, report, writer.replica.tables())
        {
            let capacities = &report.facts.capabilities.bandwidths;
            queues::reconcile(&mut transaction, tables, &settings.bridge_mappings, capacities, &wanted);
            if transaction.is_empty() && !offers_bandwidth {
                return;
            }
        }
        let has_work = !transaction.is_empty();
        writer.commit_if_due(transaction).await;
        tokio::select! {
            () = writer.replica.changed() => {}
            Ok(()) = plans.changed() => {}
            Ok(()) = reports.changed() => {}
            () = sleep_until(writer.next_write), if has_work => {}
        }
    }
}
