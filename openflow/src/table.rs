//! What flows, and the actions that name a table, agree on.

use crate::error::require;
use crate::wire::Encoded;

/// What flow text means when it states no priority.
pub const DEFAULT_PRIORITY: u16 = 0x8000;

pub fn check_table(table: u8) -> Encoded {
    require!(table != u8::MAX, "table 255 does not exist; tables end at 254");
    Ok(())
}
