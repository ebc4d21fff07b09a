//! Messages for other services: written with the change that causes them, and kept until delivered.
//!
//! A message's *place* is the number of bytes written for its destination before it. Places are given
//! out under the head's lock, so they have the order of the commits, whichever server made them. They
//! also measure the backlog without reading it.

use deuteron_topology::Id;

use super::Fallible;
use super::connection::Statement;
use super::database::{BYTES_PER_STATEMENT, Database, ROWS_PER_STATEMENT};
use super::mysql::past_conflicts;

/// How many entries one reading of the outbox gives.
pub(crate) const ENTRIES_PER_READ: usize = 2048;

/// Each has a row in `outbox_totals`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    Nova,
    Bus,
}

impl Destination {
    const ALL: [Self; 2] = [Self::Nova, Self::Bus];

    fn key(self) -> &'static str {
        match self {
            Self::Nova => "nova",
            Self::Bus => "bus",
        }
    }

    /// For the log.
    pub fn messages(self) -> &'static str {
        match self {
            Self::Nova => "events for Nova",
            Self::Bus => "notifications",
        }
    }
}

/// The project that a message tells of, as a hash of its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProjectKey(i64);

impl ProjectKey {
    pub const SEVERAL: Self = Self(0);

    pub fn of(project_id: &str) -> Self {
        Self(Id::<()>::derived("project", project_id).uuid().as_u64_pair().0.cast_signed())
    }
}

pub(crate) struct Message {
    pub destination: Destination,
    pub project: ProjectKey,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub i64);

/// A waiting message, without its body.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub place: Place,
    pub project: ProjectKey,
    pub size: u64,
}

/// A message that has been committed, and not yet delivered.
pub(crate) struct Waiting {
    pub place: Place,
    pub body: String,
}

pub(crate) struct Backlog {
    pub destination: &'static str,
    /// From the oldest message that waits to the end of the newest.
    pub bytes: i64,
    /// How many messages have ever been lost to the bound.
    pub dropped: i64,
}

impl Database {
    /// What a commit must do to store its messages. Ask with the head locked.
    pub(super) async fn plan_appending<'a>(
        &mut self,
        messages: &'a [Message],
    ) -> Fallible<Vec<Statement<'a>>> {
        let mut statements = Vec::new();
        for destination in Destination::ALL {
            let own: Vec<_> = messages.iter().filter(|message| message.destination == destination).collect();
            if own.is_empty() {
                continue;
            }
            let key = destination.key();
            let (_, written) = self.span(key).await?;
            let added: i64 = own.iter().map(|message| message.body.len() as i64).sum();
            statements.extend(inserts(key, written, &own));
            let total = Statement::new("UPDATE outbox_totals SET written = ? WHERE destination = ?");
            statements.push(total.number(written + added).text(key));
        }
        Ok(statements)
    }

    /// The oldest past `after`.
    pub(super) async fn entries(
        &mut self,
        destination: Destination,
        after: Option<Place>,
    ) -> Fallible<Vec<Entry>> {
        let select = Statement::new(
            "SELECT place, project, size FROM outbox WHERE destination = ? AND place > ? ORDER BY place LIMIT ?",
        );
        let select = select.text(destination.key()).number(after.map_or(-1, |place| place.0));
        let rows: Vec<(i64, i64, i64)> = self.fetch(select.number(ENTRIES_PER_READ as i64)).await?;
        let entry = |(place, project, size): (i64, i64, i64)| Entry {
            place: Place(place),
            project: ProjectKey(project),
            size: size.unsigned_abs(),
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Those of these messages that still wait, oldest first.
    pub(super) async fn waiting(
        &mut self,
        destination: Destination,
        places: &[Place],
    ) -> Fallible<Vec<Waiting>> {
        let select = among("SELECT place, body", destination, places).sql(" ORDER BY place");
        let rows: Vec<(i64, String)> = self.fetch(select).await?;
        Ok(rows.into_iter().map(|(place, body)| Waiting { place: Place(place), body }).collect())
    }

    pub(super) async fn forget(
        &mut self,
        destination: Destination,
        places: &[Place],
        is_lost: bool,
    ) -> Fallible<()> {
        let delete = among("DELETE", destination, places);
        // This makes sure of a session on the primary.
        self.head().await?;
        past_conflicts!(self.execute(delete.clone()).await)?;
        if is_lost {
            let count =
                Statement::new("UPDATE outbox_totals SET dropped = dropped + ? WHERE destination = ?");
            let count = count.number(places.len() as i64).text(destination.key());
            past_conflicts!(self.execute(count.clone()).await)?;
        }
        Ok(())
    }

    pub(super) async fn backlogs(&mut self) -> Fallible<Vec<Backlog>> {
        let mut backlogs = Vec::new();
        for destination in Destination::ALL.map(Destination::key) {
            let (oldest, written) = self.span(destination).await?;
            let select = Statement::new("SELECT dropped FROM outbox_totals WHERE destination = ?");
            let dropped =
                self.fetch::<(i64,)>(select.text(destination)).await?.first().map_or(0, |row| row.0);
            backlogs.push(Backlog { destination, bytes: written - oldest, dropped });
        }
        Ok(backlogs)
    }

    /// The places of the oldest message that waits, and of the next to be written.
    async fn span(&mut self, key: &'static str) -> Fallible<(i64, i64)> {
        let select = Statement::new(
            "SELECT COALESCE((SELECT MIN(place) FROM outbox WHERE destination = ?), written), written
             FROM outbox_totals WHERE destination = ?",
        );
        let rows = self.fetch::<(i64, i64)>(select.text(key).text(key)).await?;
        Ok(*rows.first().ok_or("its table outbox_totals lacks a row; restore it from a backup")?)
    }
}

fn among(verb: &'static str, destination: Destination, places: &[Place]) -> Statement<'static> {
    let start = Statement::new(verb).sql(" FROM outbox WHERE destination = ? AND place IN (-1");
    places.iter().fold(start.text(destination.key()), |all, place| all.sql(", ?").number(place.0)).sql(")")
}

fn inserts<'a>(key: &'static str, mut place: i64, messages: &[&'a Message]) -> Vec<Statement<'a>> {
    let (mut messages, mut statements) = (messages.iter().peekable(), Vec::new());
    while messages.peek().is_some() {
        let mut insert =
            Statement::new("INSERT INTO outbox (destination, place, project, size, body) VALUES ");
        let end = place + BYTES_PER_STATEMENT as i64;
        for (index, &message) in messages.by_ref().take(ROWS_PER_STATEMENT).enumerate() {
            let size = message.body.len() as i64;
            insert = insert.sql(if index == 0 { "(?, ?, ?, ?, ?)" } else { ", (?, ?, ?, ?, ?)" });
            insert =
                insert.text(key).number(place).number(message.project.0).number(size).text(&message.body);
            place += size;
            if place > end {
                break;
            }
        }
        statements.push(insert);
    }
    statements
}
