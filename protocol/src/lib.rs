//! What servers and agents say to each other, and what a server and its controller hand each other. No I/O.

pub mod appliance;
mod election;
mod enrolment;
pub mod features;
mod feed;
mod leases;
mod messages;

pub use election::{ClusterMember, Election, Lease, LeaseChange, LeaseTable};
pub use enrolment::{Arrival, Credential, Directions, JoinRequest, TrustUpdate};
pub use feed::{CHANGE_LOG, Feed, StatusUpdate};
pub use leases::{Confirmed, ControllerRole, ControllerStatus, Epoch, LeaseHolder, Leases};
pub use messages::{
    AgentMessage, Attachment, Bridge, BridgeReport, DatapathId, Destination, HostedGateway, LocalPort,
    NodePlan, NodeReport, Peer, SegmentId, ServerMessage, ServiceUpdate, SwitchPort, Throttle, ThrottleKind,
    ZoneUpdate,
};
