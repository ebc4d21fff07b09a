//! Configuration in the manner of oslo.config: INI files, overridden by `OS_GROUP__OPTION` variables.

pub mod agent;
mod defaults;
pub mod encoding;
mod http;
mod identity;
mod ini;
#[cfg(test)]
mod installers;
pub mod keys;
mod numbers;
mod outbox;
mod plugins;
mod remote;
pub mod server;
mod substitute;
#[cfg(test)]
pub mod tests;
mod tls;
pub mod trust;
mod values;

pub use values::*;
