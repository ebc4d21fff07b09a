//! The numbers of tables, and of the reasons to punt or drop a packet.

use deuteron_openflow::Action;

use super::register;

/// Declares an enum of numbers on the switch, with the list of its values.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$variant_doc])* $variant = $number,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl From<$name> for u8 {
            fn from(value: $name) -> Self {
                value as Self
            }
        }
    };
}

numbered! {
    /// The tables of br-int.
    Table {
        Classify = 0,
        Guard = 1,
        GuardSource = 2,
        GuardDiscovery = 3,
        Ownership = 4,
        Overhear = 5,
        Learn = 6,
        Throttle = 7,
        Throttled = 8,
        Relearn = 9,
        Services = 10,
        Resolve = 11,
        Resolved = 12,
        Advertise = 13,
        FromService = 14,
        ServiceRate = 15,
        ProjectRate = 16,
        Reassembly = 17,
        FragmentRate = 18,
        FragmentBandwidth = 19,
        Filter = 20,
        Tracked = 21,
        Verdict = 22,
        Groups = 23,
        Rules = 24,
        Members = 25,
        RemoteRules = 26,
        Pass = 27,
        Passing = 28,
        Fragment = 29,
        Switch = 30,
        Transport = 31,
        Flood = 32,
        FloodUnknown = 33,
        Whereabouts = 34,
        FloodOpen = 35,
        FloodPart = 36,
        TunnelPorts = 37,
        Underlay = 38,
        Wire = 39,
        RouterIn = 40,
        RouterOwn = 41,
        Route = 42,
        NextHop = 43,
        Forward = 44,
        Exit = 45,
        Address = 46,
        Addressed = 47,
        Detour = 48,
        Fit = 49,
        Neighbour = 50,
        Learned = 51,
        ToGateway = 60,
        Gateway = 61,
        GatewayIn = 62,
        NatIn = 63,
        NatOut = 64,
        Output = 70,
        Punt = 80,
        Drop = 81,
        Report = 82,
        Translated = 83,
        Steered = 84,
        Zones = 90,
        Slots = 91,
        Flushes = 92,
        Limit = 100,
        PortFirewall = 110,
        RouterFirewall = 111,
        Policies = 112,
        FirewallRules = 113,
        FirewallLog = 114,
        FirewallPart = 115,
        FirewallProtocol = 116,
        FirewallSource = 117,
        FirewallDestination = 118,
        FirewallSourcePort = 119,
        Steer = 120,
        Choose = 121,
        Restored = 122,
        Tally = 123,
        Weights = 124,
        Pick = 125,
        Serve = 126,
        Reach = 127,
        Answers = 128,
        Searched = 129,
    }
}

numbered! {
    /// The tables of br-tun.
    TunnelTable {
        Classify = 0,
        Decapsulate = 1,
        Deliver = 2,
        Admit = 3,
        Admitted = 4,
        Locate = 10,
        Encapsulate = 11,
        Gateway = 12,
        OwnPart = 13,
    }
}

numbered! {
    /// The tables of a physical bridge.
    PhysicalTable {
        Classify = 0,
        Tag = 1,
        Leave = 2,
    }
}

numbered! {
    /// Why a packet goes to the controller.
    Punt {
        Dhcp4 = 1,
        Dhcp6 = 2,
        RouterSolicitation = 3,
        Heard = 4,
        Unresolved = 5,
        TimeExceeded = 6,
        PortUnreachable = 7,
        TooBig = 8,
        Arrived = 9,
        Rejected = 10,
        Logged = 11,
        Stale = 12,
        Advertised = 13,
    }
}

numbered! {
    /// Why br-int drops a packet. Each reason has a flow of its own, which counts them.
    Drop {
        UnknownInterface = 1,
        Tagged = 2,
        ForgedMac = 3,
        ForgedAddress = 4,
        ForgedService = 5,
        NotIp = 6,
        Invalid = 7,
        NoRule = 8,
        NoSuchService = 9,
        Unroutable = 10,
        NoRoute = 11,
        OtherScope = 12,
        Firewall = 13,
        NoListener = 14,
        NoMember = 15,
        TooManyConnections = 19,
        SlotNotEmpty = 20,
        Incomplete = 22,
        Underlay = 25,
    }
}

/// Runs a table, then carries on.
pub fn run(table: impl Into<u8>) -> Action {
    Action::Resubmit(table.into())
}

impl Punt {
    /// For a packet that goes no further. One past its sender's rate is dropped.
    pub fn actions(self) -> [Action; 2] {
        [Action::load(register::REASON, self as u8), run(Table::Punt)]
    }

    /// For a packet that goes on, whether or not the controller gets its copy.
    pub fn copy(self) -> [Action; 2] {
        [Action::load(register::REASON, self as u8), run(Table::Report)]
    }
}

impl Drop {
    pub fn actions(self) -> [Action; 2] {
        [Action::load(register::REASON, self as u8), run(Table::Drop)]
    }
}
