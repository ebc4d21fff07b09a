//! The operations of a transaction (RFC 7047, section 5.2), and their results.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Encode, Error, Json, NewRow, Row, Table, Uuid};

/// A change to part of a column, which leaves alone what others have written to the rest.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mutation(&'static str, &'static str, Json);

impl Mutation {
    /// Adds members to a set, or pairs to a map. A key that is present keeps its value.
    pub fn insert(column: &'static str, members: impl Encode) -> Self {
        Self(column, "insert", members.encode())
    }

    /// Removes members from a set, or keys from a map.
    pub fn delete(column: &'static str, members: impl Encode) -> Self {
        Self(column, "delete", members.encode())
    }

    pub fn add(column: &'static str, amount: i64) -> Self {
        Self(column, "+=", amount.encode())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Operation(Json);

impl Operation {
    pub fn insert<T: Table>(id: NewRow, row: Row) -> Self {
        Self(json!({"op": "insert", "table": T::NAME, "uuid-name": id.name(), "row": row}))
    }

    pub fn select<T: Table>(filter: impl Into<Row>) -> Self {
        Self(
            json!({"op": "select", "table": T::NAME, "where": filter.into().conditions(), "columns": T::COLUMNS}),
        )
    }

    pub fn update<T: Table>(filter: impl Into<Row>, row: Row) -> Self {
        Self(json!({"op": "update", "table": T::NAME, "where": filter.into().conditions(), "row": row}))
    }

    pub fn mutate<T: Table>(filter: impl Into<Row>, mutations: &[Mutation]) -> Self {
        Self(
            json!({"op": "mutate", "table": T::NAME, "where": filter.into().conditions(), "mutations": mutations}),
        )
    }

    pub fn delete<T: Table>(filter: impl Into<Row>) -> Self {
        Self(json!({"op": "delete", "table": T::NAME, "where": filter.into().conditions()}))
    }

    /// Holds the transaction back until the filter finds rows, and all of them have `values`.
    pub fn wait<T: Table>(filter: impl Into<Row>, values: Row) -> Self {
        let (conditions, columns) = (filter.into().conditions(), values.columns());
        Self(
            json!({"op": "wait", "table": T::NAME, "where": conditions, "columns": columns, "until": "==", "rows": [values]}),
        )
    }

    /// Shows in the database's log, as printed by `ovsdb-tool show-log`.
    pub fn comment(text: &str) -> Self {
        Self(json!({"op": "comment", "comment": text}))
    }
}

/// The result of one operation.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Inserted(Uuid),
    Selected(Vec<Row>),
    /// How many rows an update, a mutation or a deletion found.
    Matched(u64),
    Done,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct OperationReply {
    uuid: Option<(String, Uuid)>,
    rows: Option<Vec<Row>>,
    count: Option<u64>,
    error: Option<String>,
    details: String,
}

/// A failed transaction is a successful call. A failed commit adds one reply beyond the operations.
pub(crate) fn outcomes(
    replies: Vec<Option<OperationReply>>,
    operations: usize,
) -> Result<Vec<Outcome>, Error> {
    let outcome = |(index, reply): (usize, Option<OperationReply>)| match reply.unwrap_or_default() {
        OperationReply { error: Some(error), details, .. } => {
            Err(Error::Transaction { operation: (index < operations).then_some(index), error, details })
        }
        OperationReply { uuid: Some((_, id)), .. } => Ok(Outcome::Inserted(id)),
        OperationReply { rows: Some(rows), .. } => Ok(Outcome::Selected(rows)),
        OperationReply { count: Some(count), .. } => Ok(Outcome::Matched(count)),
        _ => Ok(Outcome::Done),
    };
    replies.into_iter().enumerate().map(outcome).collect()
}
