//! The requests that change what the features' services are told.

mod load_balancer;
mod qos;
mod vpn;

#[rustfmt::skip]
pub const ALL: &[&str] = &[
    qos::REQUESTS,
    load_balancer::REQUESTS,
    vpn::REQUESTS,
];
