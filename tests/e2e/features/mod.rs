//! Each feature on real packets, with what `trace`, `doctor` and the topology export make of it.

pub mod firewall;
pub mod load_balancer;
mod packet_log;
mod port_forwarding;
mod port_mirroring;
mod qos;
mod trunk;
pub mod vpn;
