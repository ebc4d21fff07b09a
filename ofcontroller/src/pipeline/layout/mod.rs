//! Who uses which numbers on a switch. The core and each feature state theirs as [`Declarations`].

mod clashes;
mod declarations;
mod hooks;
mod lookup;

pub use clashes::{Clash, MAX_RECIRCULATIONS};
pub use declarations::{Bits, BitsKind, Declarations, IdRange, Named};
pub(crate) use declarations::{bits, numbered};
pub use hooks::{Hook, Stage};
pub(crate) use hooks::{hooks, stages};
pub use lookup::Layout;
