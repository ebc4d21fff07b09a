//! A commit that leaves nothing behind, to learn whether commits get through.

use deuteron_topology::LogPosition;

use super::Fallible;
use super::connection::Statement;
use super::database::{Database, ROWS_PER_STATEMENT};

/// Short enough that PostgreSQL keeps it as it is, in the table's own file.
const BALLAST: usize = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Probe {
    #[default]
    Light,
    /// Needs new room in each table that grows. A light one may still fit on a disk that is full.
    Heavy,
}

impl Database {
    /// Call it with the head locked, which it frees.
    pub(super) async fn probe(&mut self, head: LogPosition, probe: Probe) -> Fallible<()> {
        // These are the revisions that the next commits will need.
        let (last, count) = (head.revision.0, if probe == Probe::Heavy { ROWS_PER_STATEMENT } else { 1 });
        let numbers = (1..=count as i64).map(|step| last.saturating_add(step));
        let ids: Vec<_> = numbers.map(|number| (number, number.to_string())).collect();
        let ballast = if probe == Probe::Heavy { "0".repeat(BALLAST) } else { String::new() };
        let mut changes = Statement::new("INSERT INTO changes (revision, touched) VALUES ");
        let mut outbox = Statement::new("INSERT INTO outbox (destination, place, body) VALUES ");
        let mut records = Statement::new("INSERT INTO records (kind, id, revision, body) VALUES ");
        for (index, (number, id)) in ids.iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            changes = changes.sql(comma).sql("(?, ?)").number(*number).text(&ballast);
            outbox = outbox.sql(comma).sql("('probe', ?, ?)").number(*number).text(&ballast);
            records = records.sql(comma).sql("('probe', ?, 0, ?)").text(id).text(&ballast);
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
