//! Reads and builds the frames that agents and the controller exchange with guests and routers. No I/O.

pub mod dhcp4;
mod dhcp4_message;
pub mod dhcp6;
pub mod frame;
pub mod icmp;
pub mod router_advertisement;
