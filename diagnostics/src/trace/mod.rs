//! Follows a packet and its reply through the flows that the switches really hold. Only [`live`] does I/O,
//! and only [`marked`] sends a packet.
//!
//! A [`Context`] holds what may be read. `plan` finds the packet that a request means, `tracer` acts as the
//! hosts at each end, `interpreter` runs the flows between them, `recorder` turns its events into steps,
//! and `diagnosis` explains a drop. The interpreter notes each bridge that it finds unread. [`live`] then
//! reads those bridges, and runs the trace again.

mod api;
mod context;
pub mod describe;
mod diagnosis;
pub mod frames;
mod hosts;
mod interpreter;
mod leg;
pub mod live;
pub mod marked;
mod neighbour;
mod packet;
mod plan;
mod recorder;
mod switch;
mod tracer;

use deuteron_topology::LookupError;

pub use api::*;
pub use context::{Access, Agents, Command, Context, ExtraProperty, Rights};
pub use diagnosis::{Dropped, Failure};
pub use interpreter::{Disposition, Event, EventKind, PacketCopy, Translation};
pub use packet::{Headers, Packet, Transport};
pub use recorder::{ApplianceAction, Doubt, Recorder};
pub use switch::{Switch, SwitchPort};
pub use tracer::trace;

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
