//! The server's end of the agents' protocol: their connections, and the planner that computes what they are told.

mod connection;
pub(crate) mod connection_copies;
mod desired;
mod endpoint;
mod node_config;
mod peers;
mod planner;
mod publisher;
mod report;
mod slots;
mod socket;
#[cfg(test)]
mod tests;

pub(crate) use endpoint::routes;
pub(crate) use node_config::NodeConfig;
#[cfg(test)]
pub(crate) use report::store as store_report;
