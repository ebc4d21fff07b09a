//! The server as its clients and agents meet it: over real sockets, on a real database.

mod access;
mod addresses;
mod agents;
mod auto_topology;
mod availability;
mod bad_input;
mod dhcp_port;
mod dns;
mod extensions;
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
mod scheduling;
mod security_groups;
mod segments;
mod store;
mod tokens;
