//! The core's reasons to drop a packet, or to punt it to the controller.
//!
//! The names are the values of the `reason` label of metrics, so they must not change.

use deuteron_openflow::Action;

use super::layout::numbered;
use super::register::REASON;
use super::tables::{Table, resubmit};

/// Defines an enum of drop reasons. Each gets a flow in [`Table::Drop`] on every node, which counts it.
macro_rules! drop_reasons {
    ($(#[$doc:meta])* $name:ident $reasons:tt) => {
        $crate::pipeline::layout::numbered! { $(#[$doc])* $name $reasons }

        impl $name {
            pub fn actions(self) -> [deuteron_openflow::Action; 2] {
                $crate::pipeline::reasons::drop_for(self.into())
            }
        }
    };
}
pub(crate) use drop_reasons;

pub fn drop_for(reason: u8) -> [Action; 2] {
    [Action::load(REASON, reason), resubmit(Table::Drop)]
}

drop_reasons! {
    /// Why br-int drops a packet.
    Drop {
        /// The frame came from an interface that is not an enabled port, or on a VLAN that the node does not
        /// need.
        UnknownInterface = 1,
        /// The frame came from a guest with a VLAN tag that is not a subport's, or with two tags.
        Tagged = 2,
        /// The source MAC is spoofed.
        ForgedMac = 3,
        /// The source address is spoofed: it is not the port's, or it is an inside address that came from
        /// outside a router.
        ForgedAddress = 4,
        /// The packet is a guest's DHCP answer, router advertisement or redirect, or a DHCP answer from
        /// outside a router.
        ForgedService = 5,
        /// The frame is neither IP nor ARP, and its port has port security.
        NotIp = 6,
        /// Conntrack finds the packet invalid.
        Invalid = 7,
        /// No security group rule allows the packet.
        NoRule = 8,
        /// The packet is for a router or the node's services, on a port that they do not serve.
        NoSuchService = 9,
        /// The packet reached a router, and is not unicast IP that may leave its link.
        Unroutable = 10,
        /// The packet has no route.
        NoRoute = 11,
        /// The packet would cross into another address scope.
        OtherScope = 12,
        /// The packet is for a DNAT address, on a port that no service takes from this client.
        NoListener = 14,
        /// The packet needs NAT, and its conntrack zone is full. The kernel datapath drops such a packet
        /// without counting it.
        TooManyConnections = 19,
        /// The connections of the slot's last occupant have not been flushed yet.
        SlotNotEmpty = 20,
        /// The packet would have met a flow that the switch lacks.
        Incomplete = 22,
        /// The packet is for a node's address on a provider network, and could pass for a tunnel packet.
        Underlay = 25,
    }
}

numbered! {
    /// Why a packet goes to the controller.
    Punt {
        /// A guest sent a DHCPv4 request, on a node whose agent is of the first release.
        Dhcp4 = 1,
        /// A guest there sent a DHCPv6 request.
        Dhcp6 = 2,
        /// A guest there sent a router solicitation.
        RouterSolicitation = 3,
        /// An ARP packet or a neighbour advertisement may give a neighbour's MAC.
        Heard = 4,
        /// The MAC of a routed packet's next hop is unknown.
        Unresolved = 5,
        /// A routed packet's TTL has expired.
        TimeExceeded = 6,
        /// A UDP packet is for a router itself.
        PortUnreachable = 7,
        /// A routed packet exceeds the MTU of its next network.
        TooBig = 8,
        /// A migrating guest sent its first frame on its new node.
        Arrived = 9,
        /// The DNAT backend of a connection has gone.
        Stale = 12,
        /// An upstream router sent a router advertisement.
        Advertised = 13,
        /// An upstream router has answered a gateway node's probe.
        UpstreamAnswer = 14,
        /// A routed packet must cross a tunnel, and does not fit.
        TooBigForTunnel = 15,
    }
}

impl Punt {
    /// For a packet that goes no further. It is dropped if its sender has exceeded its rate.
    pub fn actions(self) -> [Action; 2] {
        [Action::load(REASON, self as u8), resubmit(Table::Punt)]
    }

    /// For a packet that goes on, whether or not the controller gets its copy.
    pub fn copy(self) -> [Action; 2] {
        [Action::load(REASON, self as u8), resubmit(Table::PuntCopy)]
    }
}
