//! Reads the counters of records' flows from the switches, for the features that show statistics.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use deuteron_topology::RecordRef;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;

/// A read asks every node that has the flows, so only a few may run at once.
const MAX_CONCURRENT_READS: usize = 4;

/// The sum of each counter over all switches, by the counter's name.
pub(crate) type Totals = BTreeMap<&'static str, u64>;
type Reader = Box<dyn Fn(Vec<RecordRef>) -> BoxFuture<'static, Totals> + Send + Sync>;

pub(crate) struct FlowCounters {
    pub reader: OnceLock<Reader>,
    reads: Semaphore,
}

impl Default for FlowCounters {
    fn default() -> Self {
        Self { reader: OnceLock::new(), reads: Semaphore::new(MAX_CONCURRENT_READS) }
    }
}

impl FlowCounters {
    /// Returns no counters if the server has no controller.
    pub async fn read(&self, records: Vec<RecordRef>) -> Totals {
        let Some(reader) = self.reader.get() else { return Totals::new() };
        let _permit = self.reads.acquire().await;
        reader(records).await
    }
}
