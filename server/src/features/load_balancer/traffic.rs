//! What load balancers have carried. Switches and HAProxy count it, and none of it is stored.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use deuteron_protocol::appliance::ApplianceStatuses;
use deuteron_protocol::features::load_balancer::{Counters, ListenerStatistics};
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::{Id, Node};
use futures_util::future::OptionFuture;
use uuid::Uuid;

use crate::flow_counters::FlowCounters;
use crate::resource::Registry;

/// The counters that each node's HAProxy last reported, by listener.
#[derive(Default)]
pub(super) struct ProxyCounters(Mutex<HashMap<Id<Node>, BTreeMap<Uuid, Counters>>>);

pub(super) fn record(registry: &Registry, node: Id<Node>, statuses: &ApplianceStatuses) {
    let Some(ProxyCounters(reported)) = registry.state() else { return };
    let statistics =
        statuses.values().filter_map(|status| status.features.get::<ListenerStatistics>().ok()?);
    let by_listener = statistics.flat_map(|it| it.0);
    reported.lock().unwrap_or_else(PoisonError::into_inner).insert(node, by_listener.collect());
}

/// The sum over the flows and HAProxy. `node` runs the listeners' HAProxy, if they have one.
pub(super) async fn total(
    registry: &Registry,
    listeners: Vec<Id<Listener>>,
    node: Option<Id<Node>>,
) -> Counters {
    let read =
        registry.state::<FlowCounters>().map(|it| it.read(listeners.iter().map(|&id| id.into()).collect()));
    let flows = OptionFuture::from(read).await.unwrap_or_default();
    let count = |name| flows.get(name).copied().unwrap_or(0);
    let in_flows = Counters {
        bytes_in: count("bytes_in"),
        bytes_out: count("bytes_out"),
        active_connections: count("active_connections"),
        total_connections: count("total_connections"),
        request_errors: count("request_errors"),
    };
    let Some(ProxyCounters(reported)) = registry.state() else { return in_flows };
    let reported = reported.lock().unwrap_or_else(PoisonError::into_inner);
    let proxied = node.and_then(|node| reported.get(&node));
    listeners.iter().filter_map(|id| proxied?.get(&id.uuid()).copied()).chain([in_flows]).sum()
}
