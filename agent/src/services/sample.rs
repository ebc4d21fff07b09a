//! A node with one guest, for tests and fuzzing.

use deuteron_protocol::LocalPort;

use crate::directory::Directory;

/// A saved plan as the first agent that kept one wrote it. It must never change.
pub const FORMAT_1: &[u8] = include_bytes!("../../tests/samples/plan-format-1.json");
pub const SLOT: u16 = 1;

pub fn directory() -> Directory {
    let mut directory = crate::saved_plan::decode(FORMAT_1).expect("the sample is valid");
    directory.ofports.insert(directory.local_ports[&SLOT].port, 1);
    directory
}

pub fn port() -> LocalPort {
    LocalPort::clone(&directory().local_ports[&SLOT])
}
