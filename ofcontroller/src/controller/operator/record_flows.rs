//! The flows of one record, on every bridge that should have some.

use deuteron_openflow::{FlowFilter, FlowStats};
use deuteron_topology::{KINDS, Label};
use serde::{Deserialize, Serialize};

use super::{Error, Operator};
use crate::compiler::Cookie;
use crate::explain::{Explanation, Glossary};

#[derive(Debug, Serialize, Deserialize)]
pub struct RecordFlows {
    pub record: Label,
    pub bridges: Vec<BridgeFlows>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BridgeFlows {
    pub node: String,
    pub bridge: String,
    /// Why the bridge could not be read.
    pub problem: Option<String>,
    pub flows: Vec<FlowLine>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FlowLine {
    /// As `ovs-ofctl dump-flows` prints it.
    pub text: String,
    pub table: u8,
    pub priority: u16,
    pub packets: u64,
    pub bytes: u64,
    pub explanation: Option<Explanation>,
}

impl FlowLine {
    fn new(stats: &FlowStats, glossary: &Glossary) -> Self {
        Self {
            text: stats.to_string(),
            table: stats.flow.table(),
            priority: stats.flow.priority(),
            packets: stats.packets,
            bytes: stats.bytes,
            explanation: Some(glossary.explain(&stats.flow.decode())),
        }
    }
}

impl Operator {
    /// `record` is a name or an id.
    pub async fn record_flows(&self, record: String) -> Result<RecordFlows, Error> {
        let found = self.ask(move |controller| {
            let model = controller.compiler.model();
            let record = model.find(&record, KINDS, |_| true)?;
            let mut bridges = Vec::new();
            for (node, role) in controller.compiler.bridges_with(record.reference()) {
                let Some(node) = model.get(node) else { continue };
                let reports = controller.bridges_of(node).unwrap_or_default();
                bridges.extend(reports.iter().filter(|report| report.role == role).map(|report| {
                    let glossary = Glossary::new(model.clone(), node.id, role.clone(), &report.ports);
                    (node.host().to_owned(), report.name.clone(), controller.inspector(report), glossary)
                }));
            }
            Ok((Label::of(record), Cookie::of(record.reference().kind, record.any_key()), bridges))
        });
        let (record, cookie, found) = found.await?;
        let mut bridges = Vec::new();
        for (node, bridge, inspector, glossary) in found {
            let filter = FlowFilter { cookie: cookie.0, cookie_mask: u64::MAX, ..FlowFilter::default() };
            let read = async { Ok::<_, Error>(inspector?.flows_within(filter).await?) }.await;
            let problem = read.as_ref().err().map(ToString::to_string);
            let flows = read.iter().flatten().map(|stats| FlowLine::new(stats, &glossary)).collect();
            bridges.push(BridgeFlows { node, bridge, problem, flows });
        }
        bridges.sort_by(|a, b| (&a.node, &a.bridge).cmp(&(&b.node, &b.bridge)));
        Ok(RecordFlows { record, bridges })
    }
}
