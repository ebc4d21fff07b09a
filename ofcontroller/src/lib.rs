//! Computes flows from the topology and keeps every switch equal to them. Knows no SQL and no HTTP.
//!
//! [`pipeline`] and [`features`] say which flows a record causes, [`compiler`] keeps them current, and the
//! [`Controller`] hands each connected bridge its program.

/// The items of one kind in the parts of a switch's dump.
macro_rules! listed {
    ($parts:expr, $kind:ident) => {
        ($parts.into_iter())
            .flat_map(|part| if let MultipartReply::$kind(items) = part { items } else { Vec::new() })
            .collect::<Vec<_>>()
    };
}

pub mod compiler;
mod controller;
pub mod feature;
pub mod features;
mod metrics;
pub mod pipeline;
pub mod port_map;
pub mod responder;
pub mod switch;
pub mod token_buckets;

use std::sync::LazyLock;

pub use controller::Controller;
pub use controller::operator::{self, Operator};
#[cfg(any(test, fuzzing))]
pub use responder::fuzzing;

/// The core with all built-in features.
pub static FEATURES: LazyLock<feature::FeatureSet> =
    LazyLock::new(|| feature::FeatureSet::new(features::ALL));
