//! SQL statements and their values, in the forms that each database takes.

use std::borrow::Cow;

/// Limits the size of the statements that SQLite keeps prepared.
const STATEMENTS_PER_TRIP: usize = 8;
/// Beyond this many bytes of values, inlining them costs more than the round trips that it saves.
const MAX_INLINED_BYTES: usize = 32 << 10;
/// Values of this many bytes, once inlined, still fit in the smallest default `max_allowed_packet`.
const MAX_PACKET_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) enum Value<'a> {
    Number(i64),
    Text(&'a str),
}

impl Value<'_> {
    fn size(&self) -> usize {
        match self {
            Self::Number(number) => size_of_val(number),
            Self::Text(text) => text.len(),
        }
    }

    /// Text is written in hexadecimal, so nothing in it can be read as SQL, whatever the session's
    /// `sql_mode`.
    fn inline_for_mariadb(&self, sql: &mut String) {
        match self {
            Self::Number(number) => sql.push_str(&number.to_string()),
            Self::Text(text) => sql.extend(["_utf8mb4 X'", &hex::encode(text), "'"]),
        }
    }
}

/// SQL made of constants alone, with a `?` for each value.
#[derive(Clone)]
pub(crate) struct Statement<'a> {
    pub(super) sql: Cow<'static, str>,
    pub(super) values: Vec<Value<'a>>,
    pub(super) is_prepared: bool,
}

impl<'a> Statement<'a> {
    pub fn new(sql: &'static str) -> Self {
        Self { sql: sql.into(), values: Vec::new(), is_prepared: false }
    }

    /// Has the database parse it only once, as it does any statement with values. It must be a single one.
    pub fn prepared(self) -> Self {
        Self { is_prepared: true, ..self }
    }

    pub fn sql(mut self, more: &'static str) -> Self {
        self.sql.to_mut().push_str(more);
        self
    }

    pub fn number(mut self, number: i64) -> Self {
        self.values.push(Value::Number(number));
        self
    }

    pub fn text(mut self, text: &'a str) -> Self {
        self.values.push(Value::Text(text));
        self
    }

    /// Joins statements, which only SQLite allows. Each trip to its thread costs two wake-ups.
    pub fn joined(statements: Vec<Self>) -> Vec<Self> {
        let mut statements = statements.into_iter();
        std::iter::from_fn(|| statements.by_ref().take(STATEMENTS_PER_TRIP).reduce(Self::then)).collect()
    }

    /// Makes small statements into one round trip to MariaDB, which stops at the first that fails.
    pub fn joined_as_text(statements: Vec<Self>) -> Vec<Self> {
        if statements.iter().map(Self::size).sum::<usize>() > MAX_INLINED_BYTES {
            return statements;
        }
        statements.into_iter().reduce(Self::then).map(Self::with_inlined_values).into_iter().collect()
    }

    /// Splits the statement for Galera, and inlines its values. Galera can roll back a transaction between
    /// two statements of one round trip, and then commits each of the rest separately. Older versions also
    /// fail to report that rollback when a prepared statement is closed.
    pub(super) fn one_by_one(self) -> Vec<Self> {
        if self.values.is_empty() {
            let parts = self.sql.split(';').map(|sql| Self { sql: sql.to_owned().into(), ..Self::new("") });
            return parts.collect();
        }
        vec![if self.size() > MAX_PACKET_BYTES { self } else { self.with_inlined_values() }]
    }

    fn size(&self) -> usize {
        self.values.iter().map(Value::size).sum()
    }

    fn with_inlined_values(self) -> Self {
        let mut parts = self.sql.split('?');
        let mut sql = parts.next().unwrap_or_default().to_owned();
        for (value, part) in self.values.iter().zip(parts) {
            value.inline_for_mariadb(&mut sql);
            sql.push_str(part);
        }
        Self { sql: sql.into(), values: Vec::new(), is_prepared: false }
    }

    fn then(mut self, next: Self) -> Self {
        self.sql.to_mut().extend(["; ", &next.sql]);
        self.values.extend(next.values);
        self
    }

    /// PostgreSQL spells its placeholders `$1`, `$2` and so on.
    pub(super) fn numbered(&self) -> String {
        let mut parts = self.sql.split('?');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.zip(1..).fold(first, |sql, (part, number)| sql + &format!("${number}{part}"))
    }
}
