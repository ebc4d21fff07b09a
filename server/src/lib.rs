//! The Neutron API. It knows nothing of flows.
//!
//! A request passes through `http` to a declared [`resource`]. Reads are answered from a snapshot of the
//! model, and writes become closures that the store runs in order and commits.
//!
//! From the bottom up, the layers are `policy` and `identity`; `config`; the `resource` framework; `http`;
//! the built-in `plugins`; `agents`, the endpoint that nodes connect to; the `feature` trait and the
//! `features`; and `server`, which assembles them.

pub mod access;
mod agents;
pub mod backup;
pub mod captures;
mod change_log;
mod cloud;
mod cluster;
mod config;
mod continuity;
#[cfg(test)]
mod cost;
mod drain;
mod error;
mod evidence;
mod feature;
mod features;
mod flow_counters;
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
mod telemetry;
pub mod tls;
mod trust;
mod weak_map;
pub mod yaml;

pub use config::trust::TrustConfig;
pub use config::{
    Config, Cors, ExtensionDriver, HttpConfig, HttpLimits, L3Config, Ml2Config, NetworkType, PlacementConfig,
    QuotaConfig, TraceExport,
};
pub use continuity::Continuity;
pub use deuteron_store::{DatabaseError, DatabaseUrl};
pub use error::ApiError;
pub use evidence::{Evidence, Neighbours};
pub use feature::{RouterDependency, ServicePlugin};
pub use http::{GuardedRoutes, Viewer};
pub use identity::{Catalog, KeystoneConfig, Login, ServiceEndpoint};
pub use monitoring::Component;
pub use presence::AgentState;
pub use resource::PlannedWrite;
pub use server::{Server, StartError, default_quotas, feature_extension_drivers, service_plugins};
pub use trust::AcceptedSwitch;

const FEATURES: &[&dyn feature::Feature] = features::ALL;
