//! Dumps of flows: those of one bridge, and those of one record on every bridge.

use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::operator::{BridgeFilter, Error, Operator, read_all};
use deuteron_openflow::{FlowStats, Selector};
use deuteron_topology::{KINDS, Label};
use serde::{Deserialize, Serialize};

use super::{BridgeReader, DumpOptions};
use crate::Features;
use crate::explain::Explanation;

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

impl BridgeReader {
    /// The flows that the switch really holds, by table and then as it tries them.
    pub async fn flows(&self, options: &DumpOptions) -> Result<Vec<FlowLine>, Error> {
        self.selected_flows(options.filter.parse()?, options).await
    }

    async fn selected_flows(
        &self,
        selector: Selector,
        options: &DumpOptions,
    ) -> Result<Vec<FlowLine>, Error> {
        let mut flows = self.inspector.flows(selector.filter.clone()).await?;
        let (explainer, has_stats) = (self.explainer.clone().filter(|_| options.explain), options.stats);
        let line = move |stats: &FlowStats| FlowLine {
            text: if has_stats { stats.to_string() } else { stats.flow.to_string() },
            table: stats.flow.table(),
            priority: stats.flow.priority(),
            packets: stats.packets,
            bytes: stats.bytes,
            explanation: explainer.as_ref().map(|explainer| explainer.explain(&stats.flow.decode())),
        };
        // A large bridge's text takes long enough to hold up other switches' sessions.
        let lines = tokio::task::spawn_blocking(move || {
            flows.retain(|stats| selector.selects(&stats.flow));
            flows.sort_by_cached_key(|it| (it.flow.table(), !it.flow.priority(), it.flow.key()));
            flows.iter().map(line).collect()
        });
        lines.await.map_err(|_| Error::Stopped)
    }
}

/// `record` is a name or an id. With no `place`, the bridges that should have flows of it are read.
pub async fn record_flows(
    operator: &Operator,
    features: Features,
    record: &str,
    place: BridgeFilter,
    options: &DumpOptions,
) -> Result<RecordFlows, Error> {
    let mut selector: Selector = options.filter.parse()?;
    // A search by name visits every record, which the controller must not wait for.
    let model = operator.snapshot(true).await?.model;
    let record = model.find(record, &KINDS, |_| true)?;
    let reference = record.reference();
    selector.filter.cookie = Cookie::of(reference.kind, record.any_key()).0;
    selector.filter.cookie_mask = u64::MAX;
    let located = operator.bridges_with(reference, place);
    let selector = &selector;
    let read = read_all(located.await?, |reader| async move {
        BridgeReader::new(reader, features).selected_flows(selector.clone(), options).await
    });
    let bridges = read.await.into_iter().map(|(node, bridge, flows)| {
        let problem = flows.as_ref().err().map(ToString::to_string);
        BridgeFlows { node, bridge, problem, flows: flows.unwrap_or_default() }
    });
    Ok(RecordFlows { record: Label::of(record), bridges: bridges.collect() })
}
