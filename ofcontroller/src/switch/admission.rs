//! A switch is admitted only once its own node has reported its datapath id. Until then it cannot
//! displace the session of the switch whose id it claims, and its packets are dropped.

use std::time::Duration;

use deuteron_protocol::{Credential, DatapathId, Feed, NodeReport};
use tokio::time::{Instant, sleep};

use super::SessionError;

const MAX_PAUSE: Duration = Duration::from_millis(500);

pub async fn wait(datapath: DatapathId, credential: &Credential, mut feed: Feed) -> Result<(), SessionError> {
    let start = Instant::now();
    loop {
        let model = feed.model.borrow_and_update().clone();
        let reports = feed.reports.borrow_and_update().clone();
        if let Some(report) = reports.referrers::<NodeReport>(datapath).next() {
            return credential.check_for(&report.host, &model).map_err(SessionError::Unauthorized);
        }
        credential.check(&model).map_err(SessionError::Unauthorized)?;
        drop((model, reports));
        // When a whole cloud connects, each report would otherwise wake every switch that waits.
        sleep(MAX_PAUSE.min(start.elapsed() / 2)).await;
        let changed = tokio::select! {
            changed = feed.model.changed() => changed,
            changed = feed.reports.changed() => changed,
        };
        changed.map_err(|_| SessionError::Closed)?;
    }
}
