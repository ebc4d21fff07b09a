//! The controller's metrics, some of which are read from the switches at each scrape.

use std::collections::HashMap;
use std::time::Duration;

use deuteron_openflow::{FlowFilter, MultipartReply, MultipartRequest, Usage};
use deuteron_protocol::Bridge;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::time::{Instant, timeout_at};

use super::{ConnectedBridge, Error, Operator, SwitchSummary, read_all};
use crate::pipeline::register::REASON;
use crate::pipeline::{Layout, Table, punt};
use crate::switch::SessionError;

/// A switch that has not answered by then is left out of this scrape.
const TIMEOUT: Duration = Duration::from_secs(3);

/// What one node's meters have kept from the controller. A meter goes with its port, and its count stays here.
#[derive(Default)]
pub(super) struct Metered {
    last_read: HashMap<u32, u64>,
    total: u64,
}

impl Metered {
    fn update(&mut self, meters: &[Usage]) -> u64 {
        let dropped = |meter: &Usage| (meter.id, meter.parts.first().map_or(0, |&(packets, _)| packets));
        let read: HashMap<_, _> =
            meters.iter().filter(|meter| punt::is_meter(meter.id)).map(dropped).collect();
        for (id, &count) in &read {
            // A count that has fallen is that of a new meter.
            let added = self.last_read.get(id).and_then(|&last| count.checked_sub(last)).unwrap_or(count);
            self.total = self.total.saturating_add(added);
        }
        self.last_read = read;
        self.total
    }
}

impl Operator {
    /// Whether the controller's task is taking questions.
    pub async fn is_alive(&self) -> bool {
        self.ask_now(|_| Ok(())).await.is_ok()
    }

    pub async fn metrics(&self) -> Result<Registry, Error> {
        let deadline = Instant::now() + TIMEOUT;
        // One scrape at a time, which keeps the meters' readings in order.
        let mut metered = self.metered.lock().await;
        let (mut registry, layout, integration_bridges) = (self.ask_now(|controller| {
            let mut registry = Registry::with_prefix("deuteron");
            controller.metrics.register(&mut registry);
            let faults = ConstGauge::new(controller.compiler.faults().len() as i64);
            registry.register("faulty_records", "Records whose flows cannot be made", faults);
            let nodes = controller.nodes(None)?.into_iter();
            Ok((
                registry,
                &controller.features.layout,
                controller.locate_ids(nodes.map(|node| (node.id, Bridge::Integration))),
            ))
        }))
        .await?;
        register_bridges(&mut registry, &self.switches().await?);

        let read_one = async |bridge| {
            timeout_at(deadline, read(bridge, layout)).await.unwrap_or(Err(SessionError::Silent.into()))
        };
        let (drops, limited) = (Family::<_, Counter>::default(), Family::<_, Counter>::default());
        let (mut known, mut unread) = (HashMap::new(), 0i64);
        for (node, _, outcome) in read_all(integration_bridges, read_one).await {
            let mut own = metered.remove(&node).unwrap_or_default();
            if let Ok((counts, meters)) = outcome {
                for (reason, packets) in counts {
                    drops
                        .get_or_create(&[("node", node.clone()), ("reason", reason.to_owned())])
                        .inc_by(packets);
                }
                limited.get_or_create(&[("node", node.clone())]).inc_by(own.update(&meters));
            } else {
                unread += 1;
            }
            known.insert(node, own);
        }
        *metered = known;
        registry.register(
            "dropped_packets",
            "Packets that br-int dropped, since its flows were installed",
            drops,
        );
        registry.register("packet_ins_metered", "Packet-ins that a switch dropped for their rate", limited);
        registry.register(
            "nodes_unread",
            "Nodes whose br-int did not answer this scrape",
            ConstGauge::new(unread),
        );
        Ok(registry)
    }
}

async fn read(
    bridge: ConnectedBridge,
    layout: &Layout,
) -> Result<(Vec<(&'static str, u64)>, Vec<Usage>), Error> {
    let table = FlowFilter { table: Some(Table::Drop.into()), ..FlowFilter::default() };
    let counts = bridge.inspector.flows(table).await?.into_iter().filter_map(|stats| {
        let reason = stats.flow.decode().matches.get_bits(REASON);
        Some((layout.drop_reason(reason as u8)?.name, stats.packets))
    });
    let counts = counts.collect();
    Ok((counts, listed!(bridge.inspector.dump(MultipartRequest::MeterStats).await?, MeterStats)))
}

fn register_bridges(registry: &mut Registry, bridges: &[SwitchSummary]) {
    let labels = |it: &SwitchSummary| [("node", it.node.clone()), ("bridge", it.bridge.clone())];
    let mut gauge = |name: &str, help: &str, value: fn(&SwitchSummary) -> usize| {
        let family = Family::<_, Gauge>::default();
        for bridge in bridges {
            family.get_or_create(&labels(bridge)).set(value(bridge) as i64);
        }
        registry.register(name, help, family);
    };
    gauge("bridge_connected", "Whether the bridge is connected to this server", |it| it.connected.into());
    gauge("bridge_in_sync", "Whether it has confirmed all that is wanted", |it| it.in_sync.into());
    gauge("bridge_flows", "Flows wanted on it", |it| it.flows);
    gauge("bridge_refused_records", "Records of which it refused a flow", |it| it.refused.len());
    gauge("bridge_overrides", "Operators' overrides on it", |it| it.overrides);
    let repairs = Family::<_, Counter>::default();
    for bridge in bridges {
        repairs.get_or_create(&labels(bridge)).inc_by(bridge.repairs);
    }
    registry.register("drift_repairs", "Times that someone else's change was undone", repairs);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metered_total_outlasts_its_meters() {
        let mut metered = Metered::default();
        let mut read = |counts: &[(u32, u64)]| {
            let usage =
                |&(id, packets): &(u32, u64)| Usage { id, parts: vec![(packets, 0)], ..Usage::default() };
            metered.update(&counts.iter().map(usage).collect::<Vec<_>>())
        };
        assert_eq!(read(&[(1, 5), (2, 7)]), 12);
        assert_eq!(read(&[(1, 6)]), 13);
        assert_eq!(read(&[(1, 2), (2, 9), (1 << 20, 50)]), 24);
    }
}
