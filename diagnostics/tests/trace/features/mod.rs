//! What a trace says about each feature.

mod firewall;
mod load_balancer;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
mod vpn;
