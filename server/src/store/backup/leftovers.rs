//! Rows outside `records` that only half a commit can have written, and that are in the next one's way.

use deuteron_topology::LogPosition;

use crate::store::connection::Statement;
use crate::store::database::Database;
use crate::store::{DatabaseUrl, Fallible};

pub(super) const REMEDY: &str = "clear away what half a commit left";

const SEARCHES: [(&str, &str); 3] = [
    ("the log of changes is ahead of the head", "changes, head WHERE changes.revision > head.revision"),
    ("the current era is listed as ended", "eras, head WHERE eras.era = head.era"),
    (
        "the outbox has messages beyond its total",
        "outbox, outbox_totals WHERE outbox.destination = outbox_totals.destination AND place >= written",
    ),
];

pub(super) async fn find(url: &DatabaseUrl) -> Fallible<Vec<String>> {
    let (mut database, mut found) = (Database::beside(url), Vec::new());
    database.reconnect().await?;
    for (fault, rows) in SEARCHES {
        if database.fetch::<(i64,)>(Statement::new("SELECT COUNT(*) FROM ").sql(rows)).await? != [(0,)] {
            found.push(fault.into());
        }
    }
    database.close().await.map(|()| found)
}

/// Run these with the head locked. They empty the log of changes.
pub(super) fn removal<'a>(head: LogPosition) -> [Statement<'a>; 3] {
    [
        Statement::new("DELETE FROM changes"),
        Statement::new("DELETE FROM eras WHERE era = ?").number(head.era.0),
        Statement::new(
            "DELETE FROM outbox WHERE place >=
             (SELECT written FROM outbox_totals WHERE outbox_totals.destination = outbox.destination)",
        ),
    ]
}
