//! Follows what happens on one bridge.

use deuteron_ofcontroller::compiler::Item;
use deuteron_ofcontroller::operator::{Error, Operator};
use deuteron_ofcontroller::switch::{MonitorEvent, MonitorEvents, SessionError};
use deuteron_openflow::{MultipartRequest, PacketIn, PortDesc, PortReason, Selector};
use deuteron_topology::Mac;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;

use super::{BridgeReader, DumpOptions};
use crate::Features;
use crate::explain::{Cause, Explainer, Explanation};

const ALL_TABLES: u8 = u8::MAX;

#[derive(Debug, Serialize, Deserialize)]
pub struct MonitorEntry {
    pub at: Timestamp,
    /// `ADDED`, `MODIFIED`, `DELETED`, `PORT_STATUS`, `PACKET_IN`, or `MISSED` after a reader was too slow.
    pub event: String,
    /// Who changed the flow: `controller` or `other`. Only a controller can tell.
    pub by: Option<String>,
    pub text: String,
    pub explanation: Option<Explanation>,
}

pub struct Monitor {
    reader: BridgeReader,
    events: MonitorEvents,
    /// With one, only flows are reported.
    selector: Option<Selector>,
    /// Only if flows are to be explained.
    source: Option<Source>,
}

/// Opens the monitored bridge again, so that records which are new by then can be named.
struct Source {
    operator: Operator,
    features: Features,
    node: String,
    bridge: String,
}

impl Source {
    async fn open(&self) -> Result<BridgeReader, Error> {
        let bridge = self.operator.bridge(self.node.clone(), self.bridge.clone()).await?;
        Ok(BridgeReader::new(bridge, self.features))
    }
}

impl Monitor {
    pub async fn through_controller(
        operator: &Operator,
        features: Features,
        node: String,
        bridge: String,
        options: &DumpOptions,
    ) -> Result<Monitor, Error> {
        let source = Source { operator: operator.clone(), features, node, bridge };
        let monitor = Self::new(source.open().await?, options, options.explain.then_some(source))?;
        // A switch that hangs would otherwise pass for a quiet one.
        monitor.reader.inspector.dump(MultipartRequest::Desc).await?;
        Ok(monitor)
    }

    /// For a view that is [`BridgeReader::direct`].
    pub async fn direct(reader: BridgeReader, options: &DumpOptions) -> Result<Self, Error> {
        let monitor = Self::new(reader, options, None)?;
        monitor.reader.inspector.dump(MultipartRequest::FlowMonitor(vec![ALL_TABLES])).await?;
        Ok(monitor)
    }

    fn new(reader: BridgeReader, options: &DumpOptions, source: Option<Source>) -> Result<Self, Error> {
        let selector = (!options.filter.is_empty()).then(|| options.filter.parse()).transpose()?;
        Ok(Self { events: reader.inspector.monitor(), reader, selector, source })
    }

    /// Returns nothing once `timeout` has passed, and fails when the switch disconnects.
    pub async fn next(&mut self, timeout: std::time::Duration) -> Result<Vec<MonitorEntry>, Error> {
        let received = tokio::select! {
            biased;
            received = self.events.recv() => received,
            () = self.reader.inspector.closed() => Err(RecvError::Closed),
            () = tokio::time::sleep(timeout) => return Ok(Vec::new()),
        };
        let events = match received {
            Ok(events) => events,
            Err(RecvError::Lagged(count)) => {
                return Ok(vec![monitor_entry("MISSED", format!("{count} reports"))]);
            }
            Err(RecvError::Closed) => return Err(SessionError::Closed.into()),
        };
        // A new flow's record is in the newer explainer, and a deleted one's in the older.
        let mut explainers = Vec::new();
        if let Some(source) = &self.source {
            let newer = source.open().await?.explainer;
            explainers.extend(newer.clone());
            explainers.extend(std::mem::replace(&mut self.reader.explainer, newer));
        }
        Ok(events.iter().filter_map(|event| self.describe(event, &explainers)).collect())
    }

    fn describe(&self, event: &MonitorEvent, explainers: &[Explainer]) -> Option<MonitorEntry> {
        let flow =
            if let MonitorEvent::Change { item: Item::Flow(flow), .. } = event { Some(flow) } else { None };
        if self.selector.as_ref().is_some_and(|selector| !flow.is_some_and(|flow| selector.selects(flow))) {
            return None;
        }
        Some(match event {
            MonitorEvent::Port(reason, port) => monitor_entry("PORT_STATUS", port_text(*reason, port)),
            MonitorEvent::Packet(packet) => monitor_entry("PACKET_IN", packet_text(packet)),
            MonitorEvent::Change { change, item, is_ours } => MonitorEntry {
                by: self
                    .reader
                    .explainer
                    .as_ref()
                    .map(|_| if *is_ours { "controller" } else { "other" }.into()),
                explanation: (explainers.iter().filter_map(|it| Some(it.explain(&flow?.decode()))))
                    .min_by_key(|explanation| explanation.cause == Cause::Unknown),
                ..monitor_entry(change.into(), item.to_string())
            },
        })
    }
}

fn monitor_entry(event: &str, text: String) -> MonitorEntry {
    MonitorEntry { at: Timestamp::now(), event: event.into(), by: None, text, explanation: None }
}

fn port_text(reason: PortReason, port: &PortDesc) -> String {
    let reason = match reason {
        PortReason::Add => "ADD",
        PortReason::Delete => "DEL",
        PortReason::Modify => "MOD",
    };
    let state = if port.state & PortDesc::LIVE == 0 { "down" } else { "live" };
    format!("{reason}: {}({}): addr:{} {state}", port.number, port.name.escape_debug(), Mac(port.mac))
}

fn packet_text(packet: &PacketIn) -> String {
    let PacketIn { table, cookie, total_length, metadata, .. } = packet;
    let head = format!("table_id={table} cookie={cookie:#x} total_len={total_length} {metadata}");
    match etherparse::Ethernet2Header::from_slice(&packet.packet) {
        Ok((frame, _)) => {
            let (from, to) = (Mac(frame.source), Mac(frame.destination));
            format!("{head} dl_src={from},dl_dst={to},dl_type={:#06x}", frame.ether_type.0)
        }
        Err(_) => head,
    }
}
