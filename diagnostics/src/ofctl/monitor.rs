//! Follows what happens on one bridge.

use deuteron_openflow::{MultipartRequest, PacketIn, PortDesc, PortReason, Selector};
use deuteron_topology::Mac;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;

use super::{BridgeView, DumpOptions};
use crate::explain::{Cause, Explanation, Glossary};
use deuteron_ofcontroller::compiler::Item;
use deuteron_ofcontroller::operator::{Error, Operator};
use deuteron_ofcontroller::switch::{MonitorEvent, MonitorEvents, SessionError};

const ALL_TABLES: u8 = u8::MAX;

#[derive(Debug, Serialize, Deserialize)]
pub struct Happening {
    pub at: Timestamp,
    /// `ADDED`, `MODIFIED`, `DELETED`, `PORT_STATUS`, `PACKET_IN`, or `MISSED` after a reader was too slow.
    pub event: String,
    /// Who changed the flow: `controller` or `other`. Only a controller can tell.
    pub by: Option<String>,
    pub text: String,
    pub explanation: Option<Explanation>,
}

pub struct Monitor {
    view: BridgeView,
    sightings: MonitorEvents,
    /// With one, only flows are reported.
    selector: Option<Selector>,
    /// Where to learn of new records, if flows are to be explained.
    source: Option<(Operator, String, String)>,
}

impl Monitor {
    pub async fn through_controller(
        operator: &Operator,
        node: String,
        bridge: String,
        options: &DumpOptions,
    ) -> Result<Monitor, Error> {
        let view = operator.bridge(node.clone(), bridge.clone()).await?.into();
        let source = options.explain.then(|| (operator.clone(), node, bridge));
        let monitor = Monitor::new(view, options, source)?;
        // A switch that hangs would otherwise pass for a quiet one.
        monitor.view.inspector.dump(MultipartRequest::Desc).await?;
        Ok(monitor)
    }

    /// For a view that is [`BridgeView::direct`].
    pub async fn direct(view: BridgeView, options: &DumpOptions) -> Result<Self, Error> {
        let monitor = Self::new(view, options, None)?;
        monitor.view.inspector.dump(MultipartRequest::FlowMonitor(vec![ALL_TABLES])).await?;
        Ok(monitor)
    }

    fn new(
        view: BridgeView,
        options: &DumpOptions,
        source: Option<(Operator, String, String)>,
    ) -> Result<Self, Error> {
        let selector = (!options.filter.is_empty()).then(|| options.filter.parse()).transpose()?;
        Ok(Self { sightings: view.inspector.monitor(), view, selector, source })
    }

    /// Returns nothing once `patience` has passed, and fails when the switch disconnects.
    pub async fn next(&mut self, patience: std::time::Duration) -> Result<Vec<Happening>, Error> {
        let received = tokio::select! {
            biased;
            received = self.sightings.recv() => received,
            () = self.view.inspector.closed() => Err(RecvError::Closed),
            () = tokio::time::sleep(patience) => return Ok(Vec::new()),
        };
        let sightings = match received {
            Ok(sightings) => sightings,
            Err(RecvError::Lagged(count)) => {
                return Ok(vec![happening("MISSED", format!("{count} reports"))]);
            }
            Err(RecvError::Closed) => return Err(SessionError::Closed.into()),
        };
        // A new flow's record is in the newer glossary, and a deleted one's in the older.
        let mut glossaries = Vec::new();
        if let Some((operator, node, bridge)) = &self.source {
            let newer = BridgeView::from(operator.bridge(node.clone(), bridge.clone()).await?).glossary;
            glossaries.extend(newer.clone());
            glossaries.extend(std::mem::replace(&mut self.view.glossary, newer));
        }
        Ok(sightings.iter().filter_map(|sighting| self.tell(sighting, &glossaries)).collect())
    }

    fn tell(&self, sighting: &MonitorEvent, glossaries: &[Glossary]) -> Option<Happening> {
        let flow = if let MonitorEvent::Change { item: Item::Flow(flow), .. } = sighting {
            Some(flow)
        } else {
            None
        };
        if self.selector.as_ref().is_some_and(|selector| !flow.is_some_and(|flow| selector.selects(flow))) {
            return None;
        }
        Some(match sighting {
            MonitorEvent::Port(reason, port) => happening("PORT_STATUS", port_text(*reason, port)),
            MonitorEvent::Packet(packet) => happening("PACKET_IN", packet_text(packet)),
            MonitorEvent::Change { change, item, is_ours } => Happening {
                by: self.view.glossary.as_ref().map(|_| if *is_ours { "controller" } else { "other" }.into()),
                explanation: (glossaries.iter().filter_map(|it| Some(it.explain(&flow?.decode()))))
                    .min_by_key(|explanation| explanation.cause == Cause::Unknown),
                ..happening(change.name(), item.to_string())
            },
        })
    }
}

fn happening(event: &str, text: String) -> Happening {
    Happening { at: Timestamp::now(), event: event.into(), by: None, text, explanation: None }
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
