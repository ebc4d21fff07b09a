//! The core's tables. The doc comments appear in `docs/internals/pipeline.md`.

use deuteron_openflow::Action;

use super::layout::numbered;

numbered! {
    /// The core's tables of br-int.
    Table {
        /// Finds the packet's network from its input port, and checks a guest's source MAC.
        Classify = 0,
        /// Drops a guest's DHCP answers, router advertisements, redirects and whatever is not IP or ARP, and
        /// looks up the source address of the rest.
        PortSecurity = 1,
        /// Passes a packet whose source address is allowed, and looks up the addresses inside neighbour
        /// discovery.
        AntiSpoofing = 2,
        /// Passes neighbour discovery whose contents are allowed.
        NdAntiSpoofing = 3,
        /// Looks up whether the sending port may use this address with this MAC.
        AllowedAddresses = 4,
        /// Sends the controller a copy when a learned address is claimed for another MAC, or when an upstream
        /// router advertises itself.
        ArpSnooping = 5,
        /// Adds the source MAC of a frame from a provider network to the FDB, if the node has a port without
        /// port security there.
        MacLearning = 6,
        /// Meters a guest or a gateway that causes too many upcalls.
        Throttle = 7,
        /// Lets established connections bypass the throttle's meter.
        Throttled = 8,
        /// Corrects the FDB when a local port sends from a MAC that was learned on the provider network.
        MacRelearning = 9,
        /// Sends DHCP, router solicitations, metadata and DNS to the service namespace, and answers ARP for
        /// routers.
        Services = 10,
        /// Looks up the target of an ARP request or a neighbour solicitation, unless it is the sender's own
        /// address.
        ArpLookup = 11,
        /// Answers ARP for a static address, or sends the solicitation to its owner alone.
        ArpResponder = 12,
        /// Hands a neighbour solicitation to the service namespace, because the kernel datapath cannot build
        /// the advertisement.
        NdResponder = 13,
        /// Restores the guest's own addresses on a reply from the service namespace.
        FromService = 14,
        /// Meters what each port sends to the service namespace, and the solicitations for each gateway.
        ServiceRate = 15,
        /// Meters the same packets for each project.
        ProjectRate = 16,
        /// Sends a fragment through its project's meters before conntrack holds it for reassembly.
        Reassembly = 17,
        /// Limits the fragments of the project that has the conntrack zone, in packets.
        FragmentRate = 18,
        /// Limits the same fragments in bits, on the kernel datapath.
        FragmentBandwidth = 19,
        /// Passes what needs no rule, and sends the IP packets of a stateful port through conntrack.
        Acl = 20,
        /// Drops what conntrack finds invalid, and chooses ingress or egress rules by who opened the
        /// connection.
        AclConntrack = 21,
        /// Passes an allowed packet and commits its connection, or else tries the rules that name a remote
        /// group and then drops it.
        AclVerdict = 22,
        /// Tries the rules of each of the port's security groups.
        Groups = 23,
        /// Holds a group's plain rules, and in the second round looks up each remote group that it names.
        Rules = 24,
        /// Looks up whether the remote address is in a security group or an address group.
        Members = 25,
        /// Holds a group's rules that name a remote group.
        RemoteRules = 26,
        /// Sends an allowed packet on to the L2 lookup, or to output.
        AclPass = 27,
        /// Reads a bit that no dropping flow reads, on the userspace datapath.
        CacheMark = 28,
        /// Drops a fragment that the userspace datapath's conntrack has handed over from another zone.
        FragmentZoneCheck = 29,
        /// Finds the local port, router or floating IP that has the destination MAC, or else sends the frame
        /// to other nodes and floods it.
        L2Lookup = 30,
        /// Sends a frame towards its provider network or to br-tun, unless it came from there.
        Transport = 31,
        /// Floods broadcast and multicast to local ports.
        Flood = 32,
        /// Floods unknown unicast to ports without port security, and to ports with that MAC in an address
        /// pair.
        FloodUnknown = 33,
        /// Holds the MACs that the switch itself has learned on provider networks, at most 8,192 on each for
        /// 5 minutes.
        Fdb = 34,
        /// Floods to ports without port security, unless the FDB has the MAC on the provider network.
        FloodOpen = 35,
        /// Floods to 16 sets of security groups in a datapath pass of their own, where a network has more.
        FloodPart = 36,
        /// Picks out the packets for a provider network that could pass for the nodes' tunnel packets.
        TunnelPorts = 37,
        /// Drops the packets that `TunnelPorts` picks out if they are for the nodes' addresses.
        Underlay = 38,
        /// Sends a frame to its network's physical bridge, with its VLAN tag.
        ToPhysnet = 39,
        /// Takes what is for the router itself, punts expired packets and neighbours' answers, and decrements
        /// the TTL of the rest.
        RouterIn = 40,
        /// Answers a ping to the router, and punts UDP so that the controller ends a traceroute.
        RouterLocal = 41,
        /// Finds the longest prefix, and sets the next hop, the network and the source MAC.
        Route = 42,
        /// Picks one of a route's equal next hops by a hash of the connection.
        Ecmp = 43,
        /// Keeps address scopes apart, and lets nothing from outside go back outside.
        Forward = 44,
        /// Punts what is too big, and applies SNAT to what leaves the cloud or redirects it to the gateway.
        PostRouting = 45,
        /// Looks up the next hop's MAC.
        NeighbourLookup = 46,
        /// Switches the packet on its new network, or punts it so that the controller finds the neighbour.
        NeighbourRequest = 47,
        /// Passes on, at the gateway, what a floating IP on another node sends to a router's external address.
        GatewayDetour = 48,
        /// Checks the length of a packet that is routed to a network with a smaller MTU.
        PacketLengthCheck = 49,
        /// Looks up the MAC of an address that only one port or router can have.
        StaticNeighbours = 50,
        /// Looks up the MAC that was last seen with an address.
        LearnedNeighbours = 51,
        /// Punts a routed packet of a provider network that is too big for the tunnel ahead of it.
        TunnelLengthCheck = 52,
        /// Sees each packet-in of a port. If it is such a packet, the agent gets its start, and answers with no server.
        TooBigToAgent = 53,
        /// Gives the marked packet of a live trace the first of the next hops or members that a hash chooses among.
        FirstChoice = 54,
        /// Hands a packet to br-tun, which knows from BFD which gateway node is active.
        ToGateway = 60,
        /// Takes a packet that br-tun has handed to this node as the router's active gateway.
        Gateway = 61,
        /// Answers ARP for the gateway's addresses, undoes SNAT, and applies DNAT for the floating IPs that
        /// the gateway serves.
        GatewayIn = 62,
        /// Routes a valid packet after NAT on the way in.
        NatIn = 63,
        /// Sends a valid packet on after NAT on the way out.
        NatOut = 64,
        /// Sends a frame to the interface of the port in the slot, or to all ports that share its verdict on a
        /// flood.
        Output = 70,
        /// Shows features a frame that the controller has sent straight to the port in the slot.
        ControllerOutput = 71,
        /// Hands a guest's DHCP or router solicitation to the service namespace, with its port's slot.
        DhcpServer = 72,
        /// Tells the agent which port has a slot.
        Identity = 73,
        /// Sends a packet to the controller, through the meter of its port or router and then its project's.
        Punt = 80,
        /// Counts dropped packets, with one flow for each reason.
        Drop = 81,
        /// Sends the controller a copy of a packet, through its project's meter alone.
        PuntCopy = 82,
        /// Drops a packet for a floating IP whose connection found no room in its conntrack zone.
        FloatingDnatCheck = 83,
        /// Drops a packet for a DNAT service whose connection found no room in its conntrack zone.
        DnatCheck = 84,
        /// Records what the connections in a conntrack zone depend on. No packet comes here.
        Zones = 90,
        /// Records which port or router has a slot. No packet comes here.
        Slots = 91,
        /// Records the conntrack flushes that are pending. No packet comes here.
        Flushes = 92,
        /// Sends a known connection on to its backend, and finds the service for a new one.
        Dnat = 120,
        /// Picks the backend of a new connection, and commits the translation.
        DnatCommit = 125,
    }
}

numbered! {
    /// The tables of br-tun.
    TunnelTable {
        /// Tells frames from br-int from those that came by a tunnel.
        Classify = 0,
        /// Turns the tunnel's type and id into the key of a network or a router.
        Decapsulate = 1,
        /// Sends a frame to br-int.
        Deliver = 2,
        /// Passes a packet whose tunnel source is a node that may send it, and counts the others.
        Admit = 3,
        /// Delivers an admitted packet, relays a large flood, or punts one of the doctor's probes.
        Admitted = 4,
        /// Finds the nodes for a destination MAC or a flood, or the active gateway of a router.
        Locate = 10,
        /// Sends a frame out of the tunnel port of its type, unless it is for this node.
        Encapsulate = 11,
        /// Sends a packet to the active gateway, or back to br-int if that is this node.
        Gateway = 12,
        /// Sends a copy of a large flood to each node in this node's part.
        OwnPart = 13,
        /// Notes that a gateway has lost its uplink to a VLAN behind the router.
        InsideUplink = 14,
        /// Makes a gateway the active one if it has every uplink that the router needs.
        Prefer = 15,
        /// Looks up, on a gateway, all that decides whether a BFD echo for an uplink is answered.
        Echo = 20,
        /// Looks up whether this node is ahead of a standby for some router on that uplink.
        EchoStandbys = 21,
        /// Notes that the echoes of a router's first standby do not return.
        EchoPeers = 22,
        /// Sends the echo on to br-int, unless this node would take routers back from a working standby.
        EchoGate = 23,
        /// Runs EchoPeers for each echo port to another gateway, while this node may have to hold back.
        EchoOthers = 24,
        /// Looks up whether a gateway hears any other node.
        Isolation = 30,
        /// Sends a packet back to br-int on the active gateway, unless that is isolated.
        Serve = 31,
        /// Holds a flow that the switch itself has learned, for ten seconds after it was last isolated.
        WasIsolated = 34,
    }
}

numbered! {
    /// The tables of a physical bridge.
    PhysicalTable {
        /// Picks out the frames from br-int, and switches all others by `NORMAL` so that the host can share
        /// the bridge.
        Classify = 0,
        /// Passes only the networks of this physnet, each with its own VLAN tag, which it adds if it is missing.
        VlanFilter = 1,
        /// Gives a routed frame the node's own source MAC, and switches the frame by `NORMAL`.
        Output = 2,
        /// Sends a BFD echo back to br-int if one of the uplinks is live.
        Echo = 3,
    }
}

/// Runs a table, and then continues with the next action.
pub fn resubmit(table: impl Into<u8>) -> Action {
    Action::Resubmit(table.into())
}
