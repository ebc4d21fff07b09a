//! The nodes' agents: the WebSocket that they connect to.

mod connection;
mod knowledge;
mod plan;
mod planner;
mod report;

pub(crate) use connection::routes;
#[cfg(test)]
pub(crate) use report::store as store_report;
