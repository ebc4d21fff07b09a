//! The plugins: one folder each, registered in the order in which they build on each other.

pub mod dns;
pub mod l3;
pub mod ml2;
mod security;

use crate::Config;
use crate::resource::Registry;

pub(crate) fn register(registry: &mut Registry, config: &Config) {
    ml2::register(registry, config);
    l3::register(registry, config);
    security::register(registry, config);
    dns::register(registry, config);
}
