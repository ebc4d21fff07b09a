//! `trace --live`: sends a real packet along the computed path, and compares where the switches report it.
//!
//! The computed trace gives each leg, with the frame that starts it. `sender` injects that frame, marked so that
//! br-int reports and holds it, and `report` says what the sightings mean.

mod api;
mod computed;
mod frame;
mod observation;
mod report;
mod sender;

pub use api::*;
pub use computed::{Computed, compute};
