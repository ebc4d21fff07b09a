//! One bridge as an operator reads it, through the controller or straight from its socket.

use std::collections::BTreeMap;

use deuteron_ofcontroller::operator::{ConnectedBridge, Error};
use deuteron_ofcontroller::switch::{self, Inspector};
use deuteron_openflow::{MultipartReply, MultipartRequest, PortDesc, Usage};
use deuteron_protocol::{Attachment, DatapathId};
use deuteron_topology::Mac;
use serde::{Deserialize, Serialize};
use strum::Display;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Features;
use crate::explain::Explainer;

/// The items of one kind in the parts of a switch's reply.
macro_rules! listed {
    ($parts:expr, $kind:ident) => {
        ($parts.into_iter())
            .flat_map(|part| if let MultipartReply::$kind(items) = part { items } else { Vec::new() })
            .collect::<Vec<_>>()
    };
}

/// What to dump, and how. Its serde form is the query of the routes that dump.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct DumpOptions {
    /// As `ovs-ofctl dump-flows` takes it.
    pub filter: String,
    /// Whether the text has counters.
    pub stats: bool,
    pub explain: bool,
}

impl Default for DumpOptions {
    fn default() -> Self {
        Self { filter: String::new(), stats: true, explain: true }
    }
}

pub struct BridgeReader {
    pub(super) datapath: DatapathId,
    pub(super) inspector: Inspector,
    /// `None` with no controller.
    pub(super) explainer: Option<Explainer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SwitchDetail {
    pub datapath_id: String,
    pub ports: Vec<PortDetail>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PortDetail {
    pub ofport: u32,
    pub name: String,
    pub mac: String,
    pub up: bool,
    pub attachment: Option<Attachment>,
    /// The attachment, in words.
    pub leads_to: Option<String>,
}

/// What a bridge has besides flows.
#[derive(Clone, Copy, Debug, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Listing {
    Ports,
    Groups,
    Meters,
    Tables,
}

/// One port, group, meter or table.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub id: u32,
    /// As `ovs-ofctl` prints it, on one line or more.
    pub text: String,
    pub counters: BTreeMap<String, u64>,
    /// What a port leads to, or a table's name.
    pub explanation: Option<String>,
}

impl BridgeReader {
    pub fn new(bridge: ConnectedBridge, features: Features) -> Self {
        let ConnectedBridge { node, report, model, inspector } = bridge;
        let explainer = Some(Explainer::new(features, model, node, report.role, &report.ports));
        Self { datapath: report.datapath_id, inspector, explainer }
    }

    /// Over a connection to the switch, such as one to its `BRIDGE.mgmt` socket.
    pub async fn direct(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Result<Self, Error> {
        let (datapath, inspector) = switch::direct::open(stream).await?;
        Ok(Self { datapath, inspector, explainer: None })
    }

    pub async fn show(&self) -> Result<SwitchDetail, Error> {
        let explainer = self.explainer.as_ref();
        let detail = |port: PortDesc| PortDetail {
            ofport: port.number,
            mac: Mac(port.mac).to_string(),
            up: port.config & PortDesc::PORT_DOWN == 0 && port.state & PortDesc::LINK_DOWN == 0,
            attachment: explainer.and_then(|explainer| explainer.attachment(port.number)).cloned(),
            leads_to: explainer.and_then(|explainer| explainer.port(port.number)),
            name: port.name,
        };
        let mut ports = listed!(self.inspector.dump(MultipartRequest::PortDesc).await?, PortDesc);
        ports.sort_by_key(|port| port.number);
        Ok(SwitchDetail {
            datapath_id: self.datapath.to_string(),
            ports: ports.into_iter().map(detail).collect(),
        })
    }

    pub async fn list(&self, listing: Listing, options: &DumpOptions) -> Result<Vec<Entry>, Error> {
        let (dump, explainer) = (|request| self.inspector.dump(request), self.explainer.as_ref());
        let explainer = explainer.filter(|_| options.explain);
        let mut entries: Vec<_> = match listing {
            Listing::Ports => (listed!(dump(MultipartRequest::PortStats).await?, PortStats).iter())
                .map(|port| {
                    let received = port.received().map(|(name, count)| (format!("rx_{name}"), count));
                    let sent = port.sent().map(|(name, count)| (format!("tx_{name}"), count));
                    Entry {
                        id: port.number,
                        text: port.to_string(),
                        counters: received.into_iter().chain(sent).filter(|it| it.1 != u64::MAX).collect(),
                        explanation: explainer.and_then(|explainer| explainer.port(port.number)),
                    }
                })
                .collect(),
            Listing::Tables => (listed!(dump(MultipartRequest::TableStats).await?, TableStats).iter())
                .filter(|table| table.flows > 0 || table.lookups > 0)
                .map(|table| Entry {
                    id: table.table.into(),
                    text: table.to_string(),
                    counters: counters([
                        ("active", table.flows.into()),
                        ("lookup", table.lookups),
                        ("matched", table.matches),
                    ]),
                    explanation: explainer.map(|explainer| explainer.table(table.table)),
                })
                .collect(),
            Listing::Groups => {
                let groups = listed!(dump(MultipartRequest::GroupDesc).await?, GroupDesc);
                let usage = listed!(dump(MultipartRequest::GroupStats).await?, GroupStats);
                let texts = groups.iter().map(|group| (group.id, format!(" {group}")));
                with_usage(texts, usage, options, |usage| format!(" {}", usage.group_text()))
            }
            Listing::Meters => {
                let meters = listed!(dump(MultipartRequest::MeterConfig).await?, MeterConfig);
                let usage = listed!(dump(MultipartRequest::MeterStats).await?, MeterStats);
                let texts = meters.iter().map(|meter| (meter.id, meter.to_string()));
                with_usage(texts, usage, options, Usage::meter_text)
            }
        };
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }
}

fn counters<const N: usize>(named: [(&str, u64); N]) -> BTreeMap<String, u64> {
    named.map(|(name, count)| (name.to_owned(), count)).into()
}

fn with_usage(
    texts: impl Iterator<Item = (u32, String)>,
    usage: Vec<Usage>,
    options: &DumpOptions,
    usage_text: fn(&Usage) -> String,
) -> Vec<Entry> {
    let usage: BTreeMap<_, _> = usage.into_iter().map(|usage| (usage.id, usage)).collect();
    let entry = |(id, text): (u32, String)| {
        let counted =
            |it: &Usage| counters([("flows", it.flows.into()), ("packets", it.packets), ("bytes", it.bytes)]);
        let text = match usage.get(&id) {
            Some(usage) if options.stats => format!("{text}\n{}", usage_text(usage)),
            _ => text,
        };
        Entry { id, text, counters: usage.get(&id).map(counted).unwrap_or_default(), explanation: None }
    };
    texts.map(entry).collect()
}
