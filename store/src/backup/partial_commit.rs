//! Finds rows outside `records` that only a partial commit can have written. They make the next commit fail.

use deuteron_topology::LogPosition;

use crate::error::Fallible;
use crate::sql::database::Database;
use crate::sql::statement::Statement;
use crate::sql::url::DatabaseUrl;

pub(crate) const REMEDY: &str = "delete the rows that a partial commit left";

const SEARCHES: [(&str, &str); 3] = [
    ("the log of changes is ahead of the head", "changes, head WHERE changes.revision > head.revision"),
    ("the current timeline is listed as ended", "eras, head WHERE eras.era = head.era"),
    (
        "the outbox has messages beyond its total",
        "outbox, outbox_totals WHERE outbox.destination = outbox_totals.destination AND place >= written",
    ),
];

pub(crate) async fn find(url: &DatabaseUrl) -> Fallible<Vec<String>> {
    let (mut database, mut found) = (Database::new_session(url), Vec::new());
    database.reconnect().await?;
    for (fault, rows) in SEARCHES {
        if database.fetch::<(i64,)>(Statement::new("SELECT COUNT(*) FROM ").sql(rows)).await? != [(0,)] {
            found.push(fault.into());
        }
    }
    database.close().await.map(|()| found)
}

/// Run these with the head locked. They empty the log of changes.
pub(crate) fn removal<'a>(head: LogPosition) -> [Statement<'a>; 3] {
    [
        Statement::new("DELETE FROM changes"),
        Statement::new("DELETE FROM eras WHERE era = ?").number(head.timeline.0),
        Statement::new(
            "DELETE FROM outbox WHERE place >=
             (SELECT written FROM outbox_totals WHERE outbox_totals.destination = outbox.destination)",
        ),
    ]
}
