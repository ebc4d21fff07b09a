//! The features of the first release.

mod load_balancer;
mod qos;
mod vpn;
