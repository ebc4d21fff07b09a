//! End-to-end tests: the real binary, real Open vSwitch and real packets. They need root.

mod admin_state;
mod arp;
mod crowded_node;
mod dhcp;
mod differential;
mod dns;
mod filtering;
mod floating_ips;
mod flooding;
mod gateways;
mod ipv6;
mod isolation;
mod lab;
mod metadata;
mod network_types;
mod openflow_port;
mod openstack_client;
mod port_security;
mod port_status;
mod real_keystone;
mod reconciliation;
mod restarts;
mod routing;
mod security_groups;
mod shared_wire;
