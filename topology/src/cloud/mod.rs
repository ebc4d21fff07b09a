//! The core records: nodes, networks, subnets, ports, routers, security groups and appliances.

mod appliance;
mod attached;
mod binding;
mod connection_copy;
mod enrolment;
mod floating_ip;
mod handover;
mod migration;
mod neighbour;
mod network;
mod node;
mod port;
mod port_record;
mod port_role;
mod program;
mod router;
mod security;
mod segment;
mod subnet;
mod subnet_pool;
mod watchers;

pub use appliance::Appliance;
pub use attached::Attached;
pub use binding::{Binding, InactiveBinding, NodeBinding, SLOTS};
pub use enrolment::Enrolment;
pub use floating_ip::{FloatingIp, FloatingTarget};
pub use handover::{HIGH_PORTS, Handover, HandoverProgress, HandoverStep, InstanceRole, LOW_PORTS};
pub use migration::MigrationProgress;
pub use neighbour::{Advertised, Neighbour, Offer, Preference};
pub use network::Network;
pub use node::{Capabilities, ConnectionCopy, Datapath, Node, NodeFacts};
pub use port::{ExtraOption, FixedIp, IpAllocation, ParentPort, Port, PortStatus};
pub use port_role::PortRole;
pub use program::Program;
pub use router::{Gateway, Router, RouterOptions};
pub use security::{AddressGroup, AddressPair, PortSecurity, Protocol, Remote, SecurityGroup, SecurityRule};
pub use segment::{RESERVED_TUNNEL_IDS, Segment, TunnelType};
pub(crate) use subnet::means_server;
pub use subnet::{AddressRange, Ipv6Mode, Route, Subnet};
pub use subnet_pool::{AddressScope, SubnetPool};
pub use watchers::{may_have_relays, watchers};

use crate::{Kind, Record};

pub(crate) const KINDS: [Kind; 13] = [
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
    Appliance::KIND,
];
