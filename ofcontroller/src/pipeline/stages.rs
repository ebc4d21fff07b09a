//! The points on a packet's path through br-int at which features may hook in, in the order of that path.

use super::layout::stages;
use super::tables::Table;

stages! { ALL:
    /// The port in `SLOT` has sent a frame. Its source MAC has been checked, and a subport's tag removed.
    pub const PORT_EGRESS = Table::PortSecurity, priorities 500..=2999;
    /// A frame from or for the port in `SLOT` is about to meet its security groups.
    pub const BEFORE_ACL = Table::Acl, priorities 500..=999;
    /// The security groups are about to be tried. A hook may decide in their place by setting `ALLOWED`.
    pub const ACL_GROUPS = Table::Groups, priorities 200..=299;
    /// The rules of the security group in `GROUP` are about to be tried, and none has allowed the packet yet.
    pub const ACL_RULES = Table::Rules, priorities 150..=199;
    /// A round of rules has ended. A hook may read or clear `ALLOWED` before a new connection is committed.
    pub const AFTER_ACL = Table::AclVerdict, priorities 450..=999;
    /// The packet is not allowed, and is about to be dropped.
    pub const ACL_DROP = Table::AclVerdict, priorities 1..=9;
    /// The packet is allowed, or needs no rule.
    pub const ACL_PASS = Table::AclPass, priorities 190..=299;
    /// A unicast frame is about to be delivered by its destination MAC.
    pub const BEFORE_L2_LOOKUP = Table::L2Lookup, priorities 260..=299;
    /// A unicast frame may be for a MAC that a feature answers for itself.
    pub const VIRTUAL_MAC = Table::L2Lookup, priorities 220..=249;
    /// A packet from a provider network has reached a router's active gateway, and is about to meet DNAT.
    pub const BEFORE_GATEWAY_DNAT = Table::GatewayIn, priorities 210..=299;
    /// A packet has entered the router in `ROUTER`, and is not for the router itself.
    pub const ROUTER_INGRESS = Table::RouterIn, priorities 260..=299;
    /// The packet may be routed, and its TTL is about to be decremented.
    pub const BEFORE_ROUTING = Table::RouterIn, priorities 150..=199;
    /// The route has set `NETWORK`, and address scopes are about to be checked.
    pub const AFTER_ROUTING = Table::Forward, priorities 200..=299;
    /// A routed packet is about to meet SNAT, or to be redirected to the gateway.
    pub const BEFORE_SNAT = Table::PostRouting, priorities 310..=389;
    /// A routed packet has its final addresses, and its next hop is about to be looked up.
    pub const AFTER_SNAT = Table::NeighbourLookup, priorities 100..=999;
    /// The next hop has been looked up. If `MAC_FOUND` is set, its MAC is in `MAC`.
    pub const AFTER_NEIGHBOUR_LOOKUP = Table::NeighbourRequest, priorities 150..=299;
    /// A frame has passed the security groups of the port in `SLOT`, and is about to be delivered to it.
    pub const PORT_INGRESS = Table::Output, priorities 150..=999;
    /// The controller has sent a frame of its own, such as a TCP reset, straight to the port in `SLOT`.
    pub const CONTROLLER_OUTPUT = Table::ControllerOutput, priorities 100..=999;
}
