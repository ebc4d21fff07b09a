//! Tells a database that has gone on from a mark from one that is empty, another, or an older copy.
//!
//! Revisions alone cannot: an older copy that takes writes reaches any revision in the end.

use deuteron_topology::{LogPosition, Timeline};
use jiff::Timestamp;

use super::Fallible;
use super::connection::Statement;
use super::database::Database;

pub(crate) const NOT_CONTINUED: &str = "the database is empty, another one or an older copy; bring back \
    the right one, or run `deuteron db restore`, or `deuteron db accept` to go on with this one";

/// The era after the head's, and the statements that begin it. Run them with the head locked.
pub(super) fn next_era(head: LogPosition) -> (Timeline, Vec<Statement<'static>>) {
    let era = Timeline(Timestamp::now().as_microsecond().max(head.era.0.saturating_add(1)));
    let end = Statement::new("INSERT INTO eras (era, last_revision) VALUES (?, ?)");
    let begin = Statement::new("UPDATE head SET era = ?").number(era.0);
    (era, vec![end.number(head.era.0).number(head.revision.0), begin])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Descent {
    Continued,
    /// An operator has restored or accepted the database since the mark's era began.
    Replaced,
    Unrelated,
}

impl Database {
    pub(super) async fn descent_from(
        &mut self,
        LogPosition { era, revision }: LogPosition,
    ) -> Fallible<Descent> {
        let select = Statement::new(
            "SELECT era, revision, accepted, COALESCE((SELECT last_revision FROM eras WHERE eras.era = ?), -1)
             FROM head",
        );
        let rows: Vec<(i64, i64, i64, i64)> = self.fetch(select.number(era.0)).await?;
        let &(current, head, accepted, ended) = rows.first().ok_or("its table head has no row")?;
        let last = if era.0 == current { head } else { ended };
        Ok(if era.0 < accepted {
            Descent::Replaced
        } else if revision.0 <= last {
            Descent::Continued
        } else {
            Descent::Unrelated
        })
    }
}
