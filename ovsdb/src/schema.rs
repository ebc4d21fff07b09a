//! Declares the tables and columns that a program cares about.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{Error, Row, Uuid};

pub type Rows<T> = HashMap<Uuid, T>;

pub(crate) type TableUpdates = HashMap<String, HashMap<Uuid, RowUpdate>>;

/// A change to one row, as `monitor_cond` reports it. Unlike `monitor`, it sends only what differs,
/// so adding a port does not cost a list of the bridge's other ports.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowUpdate {
    /// Columns that have their default value are left out.
    #[serde(alias = "initial")]
    Insert(Row),
    Modify(Row),
    Delete(()),
}

/// Implemented by [`table!`](crate::table).
pub trait Table: Default {
    const NAME: &str;
    const COLUMNS: &[&str];

    fn merge(&mut self, difference: &Row) -> Result<(), Error>;
}

/// Implemented by [`database!`](crate::database).
pub trait Database: Default {
    const NAME: &str;
    /// Each table's name and columns.
    const TABLES: &[(&str, &[&str])];

    fn apply(&mut self, table: &str, row: Uuid, update: RowUpdate) -> Result<(), Error>;
}

impl RowUpdate {
    pub fn apply_to<T: Table>(self, rows: &mut Rows<T>, id: Uuid) -> Result<(), Error> {
        let unknown = || Error::Protocol(format!("a change to the unknown row {id} of {}", T::NAME));
        match self {
            Self::Insert(row) => rows.entry(id).insert_entry(T::default()).get_mut().merge(&row),
            Self::Modify(difference) => rows.get_mut(&id).ok_or_else(unknown)?.merge(&difference),
            Self::Delete(()) => rows.remove(&id).map(drop).ok_or_else(unknown),
        }
    }
}

/// Declares a struct for the rows of a table, with a field for each column to monitor.
///
/// ```
/// deuteron_ovsdb::table!(Port = "Port" { name: String, tag: Option<i64> });
/// deuteron_ovsdb::database!(Switch = "Open_vSwitch" { ports: Port });
/// ```
#[macro_export]
macro_rules! table {
    ($table:ident = $name:literal { $($column:ident: $type:ty),* $(,)? }) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $table {
            $(pub $column: $type),*
        }

        impl $crate::Table for $table {
            const NAME: &str = $name;
            const COLUMNS: &[&str] = &[$($crate::Row::column_name(stringify!($column))),*];

            fn merge(&mut self, difference: &$crate::Row) -> Result<(), $crate::Error> {
                $(if let Some(value) = difference.get($crate::Row::column_name(stringify!($column)))? {
                    $crate::Column::merge(&mut self.$column, value);
                })*
                Ok(())
            }
        }
    };
}

/// Declares a struct that holds the rows of several [`table!`](crate::table)s.
#[macro_export]
macro_rules! database {
    ($database:ident = $name:literal { $($field:ident: $table:ty),* $(,)? }) => {
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $database {
            $(pub $field: $crate::Rows<$table>),*
        }

        impl $crate::Database for $database {
            const NAME: &str = $name;
            const TABLES: &[(&str, &[&str])] =
                &[$((<$table as $crate::Table>::NAME, <$table as $crate::Table>::COLUMNS)),*];

            fn apply(&mut self, table: &str, row: $crate::Uuid, update: $crate::RowUpdate) -> Result<(), $crate::Error> {
                match table {
                    $(<$table as $crate::Table>::NAME => update.apply_to(&mut self.$field, row),)*
                    _ => Err($crate::Error::Protocol(format!("a change to the unmonitored table {table}"))),
                }
            }
        }
    };
}
