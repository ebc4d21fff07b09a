//! Statistics that the API reports for a record, and that its flows count on the switches.

use std::collections::BTreeMap;

use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::operator::{ConnectedBridge, Error, Operator, read_all};
use deuteron_openflow::{FlowFilter, FlowStats};
use deuteron_topology::{RecordRef, Scope};

use crate::Features;

/// Where the flows are that count for one record. They carry its cookie.
pub struct CountingFlows {
    /// They are on br-int of every node that holds this scope.
    pub scope: Scope,
    pub table: u8,
    /// The name of the counter that one of them adds to, and how much it adds.
    pub read: fn(&FlowStats) -> Option<(&'static str, u64)>,
}

/// Sums the records' counters over all switches, by name. A switch that cannot be read adds nothing.
pub async fn sum(
    operator: Operator,
    features: Features,
    records: Vec<RecordRef>,
) -> BTreeMap<&'static str, u64> {
    let mut sums = BTreeMap::<_, u64>::new();
    for (name, count) in read_counts(&operator, features, &records).await.unwrap_or_default() {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(count);
    }
    sums
}

async fn read_counts(
    operator: &Operator,
    features: Features,
    records: &[RecordRef],
) -> Result<Vec<(&'static str, u64)>, Error> {
    let model = operator.snapshot(false).await?.model;
    let flows_of = |&reference: &RecordRef| {
        let record = model.stored(reference)?;
        let flows = features.iter().find_map(|feature| feature.counting_flows(record))?;
        Some((Cookie::of(reference.kind, record.any_key()), flows))
    };
    let sources: &Vec<_> = &records.iter().filter_map(flows_of).collect();
    let bridges =
        operator.integration_bridges(sources.iter().map(|(_, flows)| flows.scope).collect()).await?;
    let read = read_all(bridges, |ConnectedBridge { inspector, .. }| async move {
        let mut counts = Vec::new();
        for (Cookie(cookie), flows) in sources {
            let (table, cookie) = (Some(flows.table), *cookie);
            let filter = FlowFilter { table, cookie, cookie_mask: u64::MAX, ..FlowFilter::default() };
            counts.extend(inspector.flows(filter).await?.iter().filter_map(flows.read));
        }
        Ok(counts)
    });
    Ok(read.await.into_iter().filter_map(|(_, _, counts)| counts.ok()).flatten().collect())
}
