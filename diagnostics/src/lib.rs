//! Explains the cloud to people.

pub mod export;
