//! The optional features, which Neutron calls service plugins.

pub(crate) mod firewall;
pub(crate) mod load_balancer;
pub(crate) mod packet_log;
pub(crate) mod port_forwarding;
pub(crate) mod qos;
pub(crate) mod trunk;
pub(crate) mod vpn;
