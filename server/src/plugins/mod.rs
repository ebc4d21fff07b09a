//! The plugins: one folder each, registered in the order in which they build on each other.

pub mod ml2;

use crate::Config;
use crate::resource::Registry;

pub(crate) fn register(registry: &mut Registry, config: &Config) {
    ml2::register(registry, config);
}
