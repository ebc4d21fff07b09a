//! End-to-end tests: the real binary, real Open vSwitch and real packets. They need root.

mod admin_state;
mod arp;
mod dhcp;
mod flooding;
mod isolation;
mod lab;
mod network_types;
mod openflow_port;
mod openstack_client;
mod port_status;
mod reconciliation;
mod restarts;
