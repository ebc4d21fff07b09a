//! The tests of single features.

mod firewall;
mod load_balancer;
mod port_forwarding;
mod qos;
