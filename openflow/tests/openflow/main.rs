//! Tests with Open vSwitch as the oracle. They need its programs, but not root.

mod bad_input;
mod dump;
mod generate;
mod session;
mod switch;
mod text;
