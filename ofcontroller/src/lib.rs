//! Computes flows from the topology and keeps every switch equal to them. Knows no SQL and no HTTP.
//!
//! [`pipeline`] says which flows a record causes, [`compiler`] keeps them current, and the
//! [`Controller`] hands each connected bridge its program.

pub mod compiler;
mod controller;
pub mod doctor;
pub mod explain;
pub mod pipeline;
mod responder;
mod switch;
pub mod trace;
pub mod wiring;

pub use controller::Controller;
pub use controller::operator::{self, Operator};
