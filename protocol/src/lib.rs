//! What servers and agents say to each other, and what a server and its controller hand each other. No I/O.

pub mod appliance;
pub mod capture;
pub mod connections;
pub mod drain;
pub mod echo;
mod election;
mod enrolment;
mod feature;
pub mod features;
mod feed;
pub mod health;
mod leases;
mod message;
mod plan;
mod report;
mod services;
mod throttle;
mod version;

pub use echo::Peer;
pub use election::{ClusterMember, Election, Lease, LeaseChange, LeaseTable};
pub use enrolment::{
    AuthorityKind, AuthorityStatus, AuthoritySummary, Credential, IssuedToken, JoinError, JoinRequest,
    NodePortInfo, Retirement, Revocation, Rotation, StoredToken, SwitchConnection, TokenRequest, TrustUpdate,
};
pub use feature::{Config, DecodeError, Feature, FeatureConfigs, FeatureStatuses, Status};
pub use feed::{CHANGE_LOG, Feed, StatusUpdate};
pub use leases::{Confirmed, ControllerRole, ControllerStatus, Epoch, LeaseHolder, Leases};
pub use message::{AgentMessage, Decoded, Message, ServerMessage};
pub use plan::NodePlan;
pub use report::{Attachment, Bridge, BridgeReport, DatapathId, FeaturePort, NodeReport, SwitchPort};
pub use services::{Destination, HostedGateway, LocalPort, SegmentId, ServiceUpdate, ZoneUpdate};
pub use throttle::{Throttle, ThrottleKind};
pub use version::{HandshakeError, Hello, Version, negotiate};

/// Every feature that has a service in this release's agent.
pub const FEATURES: &[&dyn Feature] = features::ALL;
