//! Follows a packet and its reply through the flows that the switches really hold.

mod api;

pub use api::*;
