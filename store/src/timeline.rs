//! Decides whether a database continues from a log position, or is empty, unrelated or an older copy.
//!
//! Revisions alone cannot decide that, because an older copy that takes writes eventually reaches any
//! revision. So commits are grouped in timelines, as in PostgreSQL. The SQL calls a timeline an `era`.

use deuteron_topology::{LogPosition, Timeline};
use jiff::Timestamp;

use crate::error::Fallible;
use crate::sql::database::Database;
use crate::sql::statement::Statement;

/// Returns a new timeline, and the statements that start it. Run them with the head locked.
pub(crate) fn next_timeline(head: LogPosition) -> (Timeline, Vec<Statement<'static>>) {
    let timeline = Timeline(Timestamp::now().as_microsecond().max(head.timeline.0.saturating_add(1)));
    let end = Statement::new("INSERT INTO eras (era, last_revision) VALUES (?, ?)");
    let begin = Statement::new("UPDATE head SET era = ?").number(timeline.0);
    (timeline, vec![end.number(head.timeline.0).number(head.revision.0), begin])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ancestry {
    Continued,
    /// An operator has restored or accepted the database since the position's timeline began.
    Replaced,
    Unrelated,
}

impl Database {
    pub(crate) async fn ancestry_of(
        &mut self,
        LogPosition { timeline, revision }: LogPosition,
    ) -> Fallible<Ancestry> {
        let select = Statement::new(
            "SELECT era, revision, accepted, COALESCE((SELECT last_revision FROM eras WHERE eras.era = ?), -1)
             FROM head",
        );
        let rows: Vec<(i64, i64, i64, i64)> = self.fetch(select.number(timeline.0)).await?;
        let &(current, head, accepted, ended) = rows.first().ok_or("its table head has no row")?;
        let last = if timeline.0 == current { head } else { ended };
        Ok(if timeline.0 < accepted {
            Ancestry::Replaced
        } else if revision.0 <= last {
            Ancestry::Continued
        } else {
            Ancestry::Unrelated
        })
    }
}
