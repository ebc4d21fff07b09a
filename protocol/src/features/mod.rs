//! The features' messages.

pub mod load_balancer;
pub mod qos;
pub mod vpn;
