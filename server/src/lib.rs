//! The Neutron API, its plugins and its store. It knows nothing of flows.
//!
//! A request passes through `http` to a declared [`resource`]. Reads are answered from a snapshot of
//! the model; writes become closures that `store` runs in order and commits. `plugins` holds the
//! resources themselves, and `agents` the endpoint that nodes connect to.

pub mod access;
mod agents;
pub mod backup;
mod changes;
mod cloud;
mod cluster;
mod config;
#[cfg(test)]
mod cost;
mod error;
mod features;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod http;
mod identity;
pub mod import;
mod monitoring;
mod openapi;
pub mod outbox;
pub mod plugins;
mod policy;
mod presence;
mod request_id;
pub mod resource;
mod server;
mod status_updates;
pub mod tls;
mod trust;
mod weak_map;
pub mod yaml;

pub use config::{Config, ExtensionDriver, L3Config, Ml2Config, NetworkType, QuotaConfig};
pub use deuteron_store::{DatabaseError, DatabaseUrl};
pub use error::ApiError;
pub use features::qos::placement::PlacementConfig;
pub use http::{Cors, GuardedRoutes, HttpConfig, HttpLimits, TraceExport, Viewer};
pub use identity::{Catalogue, KeystoneConfig, Login, ServiceEndpoint};
pub use monitoring::Companion;
pub use server::{Server, StartError};
pub use trust::{
    AuthorityKind, AuthorityStatus, AuthoritySummary, IssuedToken, Retirement, Revocation, Rotation,
    SwitchArrival, TokenRequest, TrustConfig,
};
