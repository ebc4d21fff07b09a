//! The nodes' agents: the WebSocket that they connect to, and `/v2.0/agents`.

mod connection;
mod knowledge;
mod plan;
mod planner;
mod presence;
mod report;
mod view;

pub(crate) use connection::routes;
pub(crate) use presence::Presence;
pub(crate) use report::is_name;
#[cfg(test)]
pub(crate) use report::store as store_report;
pub(crate) use view::{Agent, Duty, register};
