//! What a trace says about each feature.

mod firewall;
mod load_balancer;
mod port_forwarding;
mod qos;
mod trunk;
mod vpn;
