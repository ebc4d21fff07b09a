//! How an agent asks for a port's packets to be metered.

use deuteron_topology::{Direction, Id, Port};
use serde::{Deserialize, Serialize};

/// A guest or a gateway takes too much of the datapath, so some of its packets are to be metered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Throttle {
    /// The port that a guest's interface names, or a router's gateway port.
    pub port: Id<Port>,
    pub metered: ThrottleKind,
    /// In packets a second.
    pub rate: u32,
}

/// Of two in one direction, the later covers the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThrottleKind {
    NewSent,
    AllSent,
    /// The same, but no meter acts early enough, so the agent has also set the guest's link down.
    Suspended,
    /// For a gateway: what the router answers itself.
    UnmatchedReceived,
    NewReceived,
    /// The IP that is flooded to a stateless port. Its sender is unknown, so all such ports of a segment get this.
    Floods,
    /// Those on their way into conntrack. A project's throttled ports share the rate.
    Fragments,
    /// The same, for the zones of floating IPs and gateways, which anyone outside can fill.
    OutsideFragments,
}

impl ThrottleKind {
    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::NewSent | Self::AllSent | Self::Suspended => Some(Direction::Egress),
            Self::UnmatchedReceived | Self::NewReceived => Some(Direction::Ingress),
            Self::Floods | Self::Fragments | Self::OutsideFragments => None,
        }
    }

    pub fn is_of_fragments(self) -> bool {
        matches!(self, Self::Fragments | Self::OutsideFragments)
    }

    /// What is metered, in words.
    pub fn packets(self, is_gateway: bool) -> &'static str {
        match self {
            Self::NewSent => "what it sends outside established connections",
            Self::AllSent | Self::Suspended => "all that it sends",
            Self::UnmatchedReceived if is_gateway => "what the router answers itself, such as pings",
            Self::UnmatchedReceived => "the new connections to it that no rule allows by address and port",
            Self::NewReceived if is_gateway => "the new connections from outside that it routes or balances",
            Self::NewReceived => "the new connections to it",
            Self::Floods => "the broadcast and multicast IP to it",
            Self::Fragments => "its fragments",
            Self::OutsideFragments => "its fragments to and from outside",
        }
    }
}
