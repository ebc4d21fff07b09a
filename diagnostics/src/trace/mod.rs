//! Follows a packet and its reply through the flows that the switches really hold. No I/O, and no packet
//! is sent.
//!
//! A [`Scene`] holds what may be read. `plan` finds the packet that a request means, `journey` plays the
//! hosts at each end, `walk` interprets the flows between them, `story` puts that into words, and
//! `diagnosis` explains a drop. A walk notes each bridge that it finds unread; the caller reads those, and
//! runs it again.

mod api;
mod diagnosis;
pub mod frames;
mod hosts;
mod journey;
pub mod live;
mod plan;
mod plugins;
mod resolution;
mod scene;
mod sight;
mod story;
mod walk;

use deuteron_topology::LookupError;

pub use api::*;
pub use journey::trace;
pub use scene::Scene;
pub use sight::Sight;
pub use walk::Switch;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(&'static str),
    /// The outcome depends on something that cannot be read.
    #[error("{0}")]
    Unavailable(String),
}
