//! The features' services.

mod load_balancer;
mod qos;
mod vpn;
