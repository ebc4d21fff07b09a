//! The outbox: messages for other services, which are committed with the change that causes them and kept
//! until they are delivered.
//!
//! A message's *offset* (the column `place`) is the number of bytes written for its destination before it.
//! Offsets are assigned with the head locked, so they follow the order of commits on all servers. They also
//! give the size of the backlog without reading it.

use deuteron_topology::Id;
use strum::{IntoStaticStr, VariantArray};

use crate::error::Fallible;
use crate::sql::database::{BYTES_PER_STATEMENT, Database, ROWS_PER_STATEMENT};
use crate::sql::mysql::retry_on_conflict;
use crate::sql::statement::Statement;

/// How many entries one reading of the outbox gives.
pub const ENTRIES_PER_READ: usize = 2048;

/// Each has a row in `outbox_totals`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Destination {
    Nova,
    Bus,
}

/// The project that a message is about, as a hash of its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProjectKey(i64);

impl ProjectKey {
    pub const SEVERAL: Self = Self(0);

    pub fn of(project_id: &str) -> Self {
        Self(Id::<()>::derived("project", project_id).uuid().as_u64_pair().0.cast_signed())
    }
}

pub struct Message {
    pub destination: Destination,
    pub project: ProjectKey,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offset(pub i64);

/// A waiting message, without its body.
#[derive(Clone, Copy)]
pub struct OutboxEntry {
    pub offset: Offset,
    pub project: ProjectKey,
    pub size: u64,
}

/// A message that has been committed, and not yet delivered.
pub struct StoredMessage {
    pub offset: Offset,
    pub body: String,
}

pub struct OutboxStats {
    pub destination: &'static str,
    /// From the oldest message that waits to the end of the newest.
    pub bytes: i64,
    /// How many messages have ever been dropped because the outbox was full.
    pub dropped: i64,
}

impl Database {
    /// Returns the statements that store these messages. Call it with the head locked.
    pub(crate) async fn plan_appending<'a>(
        &mut self,
        messages: &'a [Message],
    ) -> Fallible<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        for &destination in Destination::VARIANTS {
            let own: Vec<_> = messages.iter().filter(|message| message.destination == destination).collect();
            if own.is_empty() {
                continue;
            }
            let key = destination.into();
            let (_, written) = self.offset_range(key).await?;
            let added: i64 = own.iter().map(|message| message.body.len() as i64).sum();
            statements.extend(inserts(key, written, &own));
            let total = Statement::new("UPDATE outbox_totals SET written = ? WHERE destination = ?");
            statements.push(total.number(written + added).text(key));
        }
        Ok(statements)
    }

    /// The oldest entries whose offsets are past `after`.
    pub(crate) async fn entries(
        &mut self,
        destination: Destination,
        after: Option<Offset>,
    ) -> Fallible<Vec<OutboxEntry>> {
        // A server of the first release stores no size, and its messages count as about several projects.
        let select = Statement::new(
            "SELECT place, project, CASE WHEN size = 0 THEN LENGTH(body) ELSE size END
             FROM outbox WHERE destination = ? AND place > ? ORDER BY place LIMIT ?",
        );
        let select = select.text(destination.into()).number(after.map_or(-1, |offset| offset.0));
        let rows: Vec<(i64, i64, i64)> = self.fetch(select.number(ENTRIES_PER_READ as i64)).await?;
        let entry = |(offset, project, size): (i64, i64, i64)| OutboxEntry {
            offset: Offset(offset),
            project: ProjectKey(project),
            size: size.unsigned_abs(),
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Those of these messages that still wait, oldest first.
    pub(crate) async fn messages(
        &mut self,
        destination: Destination,
        offsets: &[Offset],
    ) -> Fallible<Vec<StoredMessage>> {
        let select = messages_at("SELECT place, body", destination, offsets).sql(" ORDER BY place");
        let rows: Vec<(i64, String)> = self.fetch(select).await?;
        Ok(rows.into_iter().map(|(offset, body)| StoredMessage { offset: Offset(offset), body }).collect())
    }

    pub(crate) async fn delete_messages(
        &mut self,
        destination: Destination,
        offsets: &[Offset],
        is_dropped: bool,
    ) -> Fallible<()> {
        let delete = messages_at("DELETE", destination, offsets);
        // This makes sure of a session on the primary.
        self.head().await?;
        retry_on_conflict!(self.execute(delete.clone()).await)?;
        if is_dropped {
            let count =
                Statement::new("UPDATE outbox_totals SET dropped = dropped + ? WHERE destination = ?");
            let count = count.number(offsets.len() as i64).text(destination.into());
            retry_on_conflict!(self.execute(count.clone()).await)?;
        }
        Ok(())
    }

    pub(crate) async fn outbox_stats(&mut self) -> Fallible<Vec<OutboxStats>> {
        let mut outbox_stats = Vec::new();
        for destination in Destination::VARIANTS.iter().map(<&str>::from) {
            let (oldest, written) = self.offset_range(destination).await?;
            let select = Statement::new("SELECT dropped FROM outbox_totals WHERE destination = ?");
            let dropped =
                self.fetch::<(i64,)>(select.text(destination)).await?.first().map_or(0, |row| row.0);
            outbox_stats.push(OutboxStats { destination, bytes: written - oldest, dropped });
        }
        Ok(outbox_stats)
    }

    /// The offsets of the oldest undelivered message, and of the next message to be written.
    async fn offset_range(&mut self, key: &'static str) -> Fallible<(i64, i64)> {
        let select = Statement::new(
            "SELECT COALESCE((SELECT MIN(place) FROM outbox WHERE destination = ?), written), written
             FROM outbox_totals WHERE destination = ?",
        );
        let rows = self.fetch::<(i64, i64)>(select.text(key).text(key)).await?;
        Ok(*rows.first().ok_or("its table outbox_totals lacks a row; restore it from a backup")?)
    }
}

fn messages_at(verb: &'static str, destination: Destination, offsets: &[Offset]) -> Statement<'static> {
    let start = Statement::new(verb).sql(" FROM outbox WHERE destination = ? AND place IN (-1");
    offsets
        .iter()
        .fold(start.text(destination.into()), |all, offset| all.sql(", ?").number(offset.0))
        .sql(")")
}

fn inserts<'a>(key: &'static str, mut offset: i64, messages: &[&'a Message]) -> Vec<Statement<'a>> {
    let (mut messages, mut statements) = (messages.iter().peekable(), Vec::new());
    while messages.peek().is_some() {
        let mut insert =
            Statement::new("INSERT INTO outbox (destination, place, project, size, body) VALUES ");
        let end = offset + BYTES_PER_STATEMENT as i64;
        for (index, &message) in messages.by_ref().take(ROWS_PER_STATEMENT).enumerate() {
            let size = message.body.len() as i64;
            insert = insert.sql(if index == 0 { "(?, ?, ?, ?, ?)" } else { ", (?, ?, ?, ?, ?)" });
            insert =
                insert.text(key).number(offset).number(message.project.0).number(size).text(&message.body);
            offset += size;
            if offset > end {
                break;
            }
        }
        statements.push(insert);
    }
    statements
}
