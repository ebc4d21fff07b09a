//! Databases of several servers, each behind a real HAProxy.

mod galera;
mod mariadb;
mod pair;
mod proxy;

pub use galera::Galera;
pub use mariadb::MariaDb;
pub use pair::Pair;
