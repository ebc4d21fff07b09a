//! Reserved port numbers.

/// Open vSwitch numbers its real ports below this.
pub const MAX: u32 = 0xff00;
pub const IN_PORT: u32 = 0xffff_fff8;
pub const TABLE: u32 = 0xffff_fff9;
pub const NORMAL: u32 = 0xffff_fffa;
pub const FLOOD: u32 = 0xffff_fffb;
pub const ALL: u32 = 0xffff_fffc;
pub const CONTROLLER: u32 = 0xffff_fffd;
pub const LOCAL: u32 = 0xffff_fffe;
pub const ANY: u32 = 0xffff_ffff;

/// The 16-bit number that the Open vSwitch extensions use, if the port has one.
pub(crate) fn narrow(port: u32) -> Result<u16, crate::EncodeError> {
    crate::error::require!(
        !(MAX..0xffff_ff00).contains(&port),
        "port {port} is out of range; Open vSwitch numbers ports below {MAX}"
    );
    Ok(port as u16)
}

/// The port that a 16-bit number stands for.
pub fn widen(port: u16) -> u32 {
    let port = u32::from(port);
    if port < MAX { port } else { port | 0xffff_0000 }
}
