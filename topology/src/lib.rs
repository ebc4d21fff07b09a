//! The cloud's typed records, and the graph of what each node needs. No I/O.
//!
//! A [`Model`] is one immutable snapshot of every record. Snapshots share structure, so the
//! changes between two of them cost only as much as there are changes.

mod address;
pub mod conntrack;
pub mod dhcp;
pub mod dns;
mod duty;
pub mod export;
mod feed;
mod graph;
mod hash;
mod id;
mod lookup;
mod mac;
mod mark;
mod migration;
mod model;
mod network;
mod node;
mod port;
mod record;
mod router;
mod security;
pub mod service;
mod subnet;

pub use address::{Family, address_number, number_address};
pub use duty::{Duties, Epoch, Holder, Mandate, Standing};
pub use feed::{CHANGE_LOG, Feed, Finding, Settings};
pub use graph::{Graph, GraphChange, Need, Scope};
pub use hash::{QuickMap, QuickSet};
pub use id::{Id, Link};
pub use lookup::{Label, LookupError};
pub use mac::{Mac, MacError};
pub use mark::{Era, Mark};
pub use migration::{InactiveBinding, Progress};
pub use model::{Change, Claim, ClaimTaken, Edition, Model, Revision, Space};
pub use network::{Network, RESERVED_TUNNEL_IDS, Segment, TunnelType};
pub use node::{
    AgentMessage, Arrival, Attachment, Bridge, BridgeReport, Caller, Credential, Datapath, DatapathId,
    Directions, Enrolment, JoinRequest, Node, NodeFacts, NodePlan, NodeReport, Peer, ServerMessage,
    ServiceUpdate, SwitchPort, ZoneUpdate,
};
pub use port::{Binding, FixedIp, IpAllocation, Placement, Port, PortStatus, Role, SLOTS};
pub use record::{AnyRecord, KEYS, Key, Kind, KindInfo, Meta, Record, RecordRef, Stored};
pub use router::{AddressScope, FloatingIp, FloatingTarget, Gateway, Neighbour, Router, RouterOptions};
pub use security::{
    AddressGroup, AddressPair, Direction, PortSecurity, Protocol, Remote, SecurityGroup, SecurityRule,
};
pub use subnet::{AddressRange, Ipv6Mode, Route, Subnet, SubnetPool};

/// Every kind of stored record that this crate defines.
pub const KINDS: &[Kind] = &[
    Node::KIND,
    Network::KIND,
    Subnet::KIND,
    SubnetPool::KIND,
    Port::KIND,
    SecurityGroup::KIND,
    SecurityRule::KIND,
    AddressGroup::KIND,
    Router::KIND,
    FloatingIp::KIND,
    AddressScope::KIND,
    Neighbour::KIND,
];
