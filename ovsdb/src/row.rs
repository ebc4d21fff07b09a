//! The values of one row.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Column, Encode, Error, Json, Uuid};

/// Values by column. As a filter, it selects the rows that have all of these values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row(serde_json::Map<String, Json>);

impl Row {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with(mut self, column: &str, value: impl Encode) -> Self {
        self.0.insert(column.to_owned(), value.encode());
        self
    }

    pub fn get<T: Column>(&self, column: &str) -> Result<Option<T>, Error> {
        let mismatch = || Error::Protocol(format!("the column {column} has another type than declared"));
        self.0.get(column).map(|json| T::decode(json).ok_or_else(mismatch)).transpose()
    }

    /// The column of a field, which may be a raw identifier such as `r#type`.
    #[doc(hidden)]
    pub const fn column_name(field: &str) -> &str {
        if matches!(field.as_bytes(), [b'r', b'#', ..]) { field.split_at(2).1 } else { field }
    }

    pub(crate) fn columns(&self) -> Vec<&String> {
        self.0.keys().collect()
    }

    pub(crate) fn conditions(self) -> Json {
        self.0.into_iter().map(|(column, value)| json!([column, "==", value])).collect()
    }
}

impl From<Uuid> for Row {
    fn from(id: Uuid) -> Self {
        Self::new().with("_uuid", id)
    }
}
