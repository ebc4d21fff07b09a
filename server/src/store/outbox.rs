//! Messages for other services: written with the change that causes them, and kept until delivered.
//!
//! A message's *place* is the number of bytes written for its destination before it. Places are given
//! out under the head's lock, so they have the order of the commits, whichever server made them. They
//! also measure the backlog without reading it.

use super::connection::Statement;
use super::database::{BYTES_PER_STATEMENT, Database, ROWS_PER_STATEMENT};
use super::mysql::past_conflicts;
use super::{Effect, Fallible};

/// At the bound, up to this much more is dropped than is needed, so that it need not happen at every commit.
const MOST_SLACK: i64 = 1 << 20;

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

pub(crate) struct Message {
    pub destination: Destination,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place(i64);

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

/// What a commit must do to store its messages, and what to report once it has.
#[derive(Default)]
pub(super) struct Appending<'a> {
    pub statements: Vec<Statement<'a>>,
    pub reports: Vec<Effect>,
}

impl Database {
    /// Ask with the head locked. A message is dropped once `bound` bytes have been written after it.
    pub(super) async fn plan_appending<'a>(
        &mut self,
        messages: &'a [Message],
        bound: i64,
    ) -> Fallible<Appending<'a>> {
        let mut plan = Appending::default();
        for destination in Destination::ALL {
            let own = messages.iter().filter(|message| message.destination == destination);
            let bodies: Vec<&str> = own.map(|message| message.body.as_str()).collect();
            if bodies.is_empty() {
                continue;
            }
            let key = destination.key();
            let (oldest, written) = self.span(key).await?;
            let added: i64 = bodies.iter().map(|body| body.len() as i64).sum();
            let mut dropped = 0;
            if let Some(first_kept) = first_kept(oldest, written, added, bound) {
                let doomed = |start| {
                    let sql = Statement::new(start).sql(" FROM outbox WHERE destination = ? AND place < ?");
                    sql.text(key).number(first_kept)
                };
                dropped =
                    self.fetch::<(i64,)>(doomed("SELECT COUNT(*)")).await?.first().map_or(0, |row| row.0);
                plan.statements.push(doomed("DELETE"));
                plan.reports.push(Box::new(move || {
                    tracing::error!(
                        "the oldest {dropped} undelivered {} are lost, as the outbox is full; restore \
                         delivery, or raise [deuteron] outbox_size_mib",
                        destination.messages()
                    );
                }));
            }
            plan.statements.extend(inserts(key, written, &bodies));
            let total = Statement::new(
                "UPDATE outbox_totals SET written = ?, dropped = dropped + ? WHERE destination = ?",
            );
            plan.statements.push(total.number(written + added).number(dropped).text(key));
        }
        Ok(plan)
    }

    /// The oldest messages past `after`: at most `most`, and about a mebibyte.
    pub(super) async fn waiting(
        &mut self,
        destination: Destination,
        after: Option<Place>,
        most: u16,
    ) -> Fallible<Vec<Waiting>> {
        let (key, after) = (destination.key(), after.map_or(-1, |place| place.0));
        let select = Statement::new(
            "SELECT place, body FROM outbox WHERE destination = ? AND place > ?
             AND place < (SELECT MIN(place) FROM outbox WHERE destination = ? AND place > ?) + ?
             ORDER BY place LIMIT ?",
        );
        let select = select.text(key).number(after).text(key).number(after);
        let rows: Vec<(i64, String)> =
            self.fetch(select.number(BYTES_PER_STATEMENT as i64).number(most.into())).await?;
        Ok(rows.into_iter().map(|(place, body)| Waiting { place: Place(place), body }).collect())
    }

    pub(super) async fn forget(&mut self, destination: Destination, places: &[Place]) -> Fallible<()> {
        let delete = Statement::new("DELETE FROM outbox WHERE destination = ? AND place IN (-1");
        let delete = delete.text(destination.key());
        let delete = places.iter().fold(delete, |delete, place| delete.sql(", ?").number(place.0)).sql(")");
        // This makes sure of a session on the primary.
        self.head().await?;
        past_conflicts!(self.execute(delete.clone()).await)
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

/// Where to cut a backlog that would outgrow its bound. A commit keeps its own messages, and drops
/// little more than it adds, so that a bound which has been lowered cannot make it slow.
fn first_kept(oldest: i64, written: i64, added: i64, bound: i64) -> Option<i64> {
    let (needed, slack) = (written + added - bound, MOST_SLACK.min(bound / 16));
    Some((needed.min(oldest + added) + slack).min(written)).filter(|&cut| needed > oldest && cut > oldest)
}

fn inserts<'a>(key: &'static str, mut place: i64, bodies: &[&'a str]) -> Vec<Statement<'a>> {
    let (mut bodies, mut statements) = (bodies.iter().peekable(), Vec::new());
    while bodies.peek().is_some() {
        let mut insert = Statement::new("INSERT INTO outbox (destination, place, body) VALUES ");
        let end = place + BYTES_PER_STATEMENT as i64;
        for (index, body) in bodies.by_ref().take(ROWS_PER_STATEMENT).enumerate() {
            insert = insert.sql(if index == 0 { "(?, ?, ?)" } else { ", (?, ?, ?)" });
            insert = insert.text(key).number(place).text(body);
            place += body.len() as i64;
            if place > end {
                break;
            }
        }
        statements.push(insert);
    }
    statements
}
