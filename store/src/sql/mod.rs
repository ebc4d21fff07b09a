//! Sessions with SQLite, PostgreSQL, MariaDB and MySQL, and the tables that hold records.

mod connection;
pub mod database;
mod lock;
pub mod mysql;
pub mod schema;
pub mod statement;
mod timeouts;
mod tls_options;
pub mod url;
