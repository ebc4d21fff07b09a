//! Explains the cloud to people.

pub mod doctor;
pub mod explain;
pub mod export;
pub mod ofctl;
mod routes;
pub mod trace;

pub use routes::routes;
