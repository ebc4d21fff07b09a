//! The features' configuration keys.

mod packet_log;

use crate::feature::Feature;

pub const ALL: &[&dyn Feature] = &[&packet_log::PacketLogs];
