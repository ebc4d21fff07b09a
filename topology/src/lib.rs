//! The cloud's typed records, and the graph of what each node needs. No I/O.
//!
//! A [`Model`] is one immutable snapshot of every record. Snapshots share structure, so the
//! changes between two of them cost only as much as there are changes.

mod address;
pub mod appliance;
mod attached;
pub mod balancer;
pub mod budget;
pub mod conntrack;
pub mod dhcp;
pub mod dns;
mod duty;
pub mod export;
mod feed;
pub mod firewall;
pub mod fragments;
mod graph;
mod hash;
mod id;
mod link;
pub mod log;
mod lookup;
mod mac;
mod mark;
mod migration;
mod model;
mod network;
mod node;
mod port;
mod port_forwarding;
mod port_range;
pub mod qos;
mod record;
mod router;
mod security;
pub mod service;
mod subnet;
mod trunk;
pub mod vpn;

pub use address::{Family, address_number, merge_prefixes, number_address};
pub use appliance::Appliance;
pub use attached::Attached;
pub use duty::{Confirmed, Duties, Epoch, Holder, Mandate, Standing};
pub use feed::{CHANGE_LOG, Feed, Finding, Settings};
pub use firewall::FirewallGroup;
pub use graph::{Graph, GraphChange, Need, Scope};
pub use hash::{QuickMap, QuickSet};
pub use id::Id;
pub use link::Link;
pub use lookup::{Label, LookupError};
pub use mac::{Mac, MacError};
pub use mark::{Era, Mark};
pub use migration::{InactiveBinding, Progress};
pub use model::{Change, Claim, ClaimTaken, Edition, Halt, Meter, Model, Revision, Space};
pub use network::{Network, RESERVED_TUNNEL_IDS, Segment, TunnelType};
pub use node::{
    Abilities, AgentMessage, Arrival, Attachment, Bridge, BridgeReport, Caller, Credential, Datapath,
    DatapathId, Destination, Directions, Enrolment, HostedGateway, JoinRequest, Metered, Node, NodeFacts,
    NodePlan, NodeReport, Peer, SegmentId, ServerMessage, ServiceUpdate, SwitchPort, Throttle, TrustUpdate,
    ZoneUpdate,
};
pub use port::{Binding, FixedIp, IpAllocation, Placement, Port, PortStatus, Role, SLOTS};
pub use port_forwarding::PortForwarding;
pub use port_range::PortRange;
pub use record::{AnyRecord, KEYS, Key, Kind, KindInfo, Meta, Record, RecordRef, Stored};
pub use router::{
    AddressScope, Advertised, FloatingIp, FloatingTarget, Gateway, Neighbour, Offer, Preference, Router,
    RouterOptions,
};
pub use security::{
    AddressGroup, AddressPair, Direction, IpProtocol, PortSecurity, Protocol, Remote, SecurityGroup,
    SecurityRule,
};
pub use subnet::{AddressRange, Ipv6Mode, Route, Subnet, SubnetPool};
pub use trunk::{Carrier, Trunk};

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
    qos::QosPolicy::KIND,
    qos::QosRule::<qos::BandwidthLimit>::KIND,
    qos::QosRule::<qos::PacketRateLimit>::KIND,
    qos::QosRule::<qos::DscpMarking>::KIND,
    qos::QosRule::<qos::MinimumBandwidth>::KIND,
    qos::QosRule::<qos::MinimumPacketRate>::KIND,
    Trunk::KIND,
    PortForwarding::KIND,
    FirewallGroup::KIND,
    firewall::FirewallPolicy::KIND,
    firewall::FirewallRule::KIND,
    log::Log::KIND,
    balancer::LoadBalancer::KIND,
    balancer::Listener::KIND,
    balancer::Pool::KIND,
    balancer::Member::KIND,
    balancer::HealthMonitor::KIND,
    balancer::L7Policy::KIND,
    balancer::L7Rule::KIND,
    vpn::IkePolicy::KIND,
    vpn::IpsecPolicy::KIND,
    vpn::EndpointGroup::KIND,
    vpn::VpnService::KIND,
    vpn::SiteConnection::KIND,
    Appliance::KIND,
];
