//! The tests that cover every feature, through its fixture.

mod disabled;
mod import;
mod lifecycle;
mod roles;

pub use import::assert_survives_import;
