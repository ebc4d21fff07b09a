//! Values that are derived from the model, and recomputed only when something that they read has changed.
//!
//! A function reads the model through a [`View`], which notes every read as an [`Input`]. A [`Tracker`] keeps
//! each result with its inputs, and finds the readers of an input. [`Changes`] lists the inputs that differ
//! between two models. So no function needs a change handler of its own.
//!
//! [`Derived`] joins these parts, and is what most users want. The flow compiler joins them itself, because it
//! weighs stale work before it does any, and reads the graph of an [`IndexedModel`].

mod changes;
mod derived;
mod indexed;
mod input;
mod shards;
mod tracker;
mod view;

#[cfg(test)]
mod tests;

pub use changes::Changes;
pub use derived::{Derived, Update};
pub use indexed::{Advance, IndexedModel};
pub use input::{Input, Inputs};
pub use shards::ShardedMap;
pub use tracker::Tracker;
pub use view::{Source, View};
