//! A test commit that leaves nothing behind, for the readiness check.

use deuteron_topology::LogPosition;

use crate::error::Fallible;
use crate::sql::database::{Database, ROWS_PER_STATEMENT};
use crate::sql::statement::Statement;

/// Short enough that PostgreSQL neither compresses it nor moves it out of the table's own file.
const PADDING: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Probe {
    #[default]
    Light,
    /// Needs new space in each table that grows. A light probe may still succeed on a full disk.
    Heavy,
}

impl Database {
    /// Call it with the head locked, which it frees.
    pub(crate) async fn probe(&mut self, head: LogPosition, probe: Probe) -> Fallible<()> {
        // These are the revisions that the next commits will need.
        let (last, count) = (head.revision.0, if probe == Probe::Heavy { ROWS_PER_STATEMENT } else { 1 });
        let numbers = (1..=count as i64).map(|step| last.saturating_add(step));
        let ids: Vec<_> = numbers.map(|number| (number, number.to_string())).collect();
        let padding = if probe == Probe::Heavy { "0".repeat(PADDING) } else { String::new() };
        let mut changes = Statement::new("INSERT INTO changes (revision, touched) VALUES ");
        let mut outbox = Statement::new("INSERT INTO outbox (destination, place, body) VALUES ");
        let mut records = Statement::new("INSERT INTO records (kind, id, revision, body) VALUES ");
        for (index, (number, id)) in ids.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            changes = changes.sql(comma).sql("(?, ?)").number(*number).text(&padding);
            outbox = outbox.sql(comma).sql("('probe', ?, ?)").number(*number).text(&padding);
            records = records.sql(comma).sql("('probe', ?, 0, ?)").text(id).text(&padding);
        }
        let mut statements = vec![
            changes,
            Statement::new("DELETE FROM changes WHERE revision BETWEEN ? AND ?")
                .number(ids[0].0)
                .number(ids[count - 1].0),
        ];
        if probe == Probe::Heavy {
            statements.extend([outbox, Statement::new("DELETE FROM outbox WHERE destination = 'probe'")]);
            statements.extend([records, Statement::new("DELETE FROM records WHERE kind = 'probe'")]);
        }
        self.finish(statements).await
    }
}
