//! The server as its clients and agents meet it: over real sockets, on a real database.

mod access;
mod addresses;
mod agents;
mod auto_topology;
mod availability;
mod bad_input;
mod dns;
mod gateways;
mod harness;
mod listing;
mod networks;
mod plans;
mod plugins;
mod port_security;
mod ports;
mod quotas;
mod rbac;
mod roles;
mod routers;
mod security_groups;
mod store;
mod tokens;
