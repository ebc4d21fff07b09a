//! The bodies of `POST /deuteron/v1/trace`.

use std::net::IpAddr;

use deuteron_topology::{Family, Id};
use serde::{Deserialize, Serialize};

/// Such as `{"from": "alice", "to": "bob", "protocol": "tcp", "port": 22}`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// A port's name, id or address, a floating IP, or an outside address.
    pub from: String,
    pub to: String,
    #[serde(default)]
    pub protocol: Protocol,
    /// The destination port, which TCP and UDP need.
    pub port: Option<u16>,
    /// By default IPv4, if both ends have it.
    pub family: Option<Family>,
    /// The address that a port sends from, if not its own.
    pub source: Option<IpAddr>,
    /// Fill [`Step::flows`]. For operators only.
    #[serde(default)]
    pub flows: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// A ping.
    #[default]
    Icmp,
    Tcp,
    Udp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub from: End,
    pub to: End,
    /// Such as `TCP port 22`.
    pub traffic: String,
    /// The packet arrived, and so did its reply.
    pub delivered: bool,
    pub request: Vec<Step>,
    /// Empty if the request did not arrive.
    pub reply: Vec<Step>,
    /// Why the last step is a drop.
    pub drop: Option<Loss>,
    /// What the trace had to assume, in sentences.
    pub caveats: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    /// Such as `alice (10.0.0.5)`.
    pub text: String,
    pub address: IpAddr,
    /// Empty for an outside address.
    pub records: Vec<Mention>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    pub text: String,
    /// What the step concerns, as far as the caller may read it. The chief record comes first.
    pub records: Vec<Mention>,
    /// Where it happens. Only operators are told.
    pub node: Option<Mention>,
    /// The table lookups that led here.
    pub flows: Vec<Lookup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Send,
    /// ARP or neighbour discovery.
    Resolve,
    /// A port's security groups, or their absence.
    Security,
    /// A firewall group that lets the packet pass.
    Firewall,
    /// Limits and marks.
    Qos,
    Route,
    Nat,
    /// A load balancer picks a member, or takes its reply.
    Balance,
    /// A router's active gateway takes the packet.
    Gateway,
    Tunnel,
    /// A physical network.
    Wire,
    /// A flow that the controller does not want, or one that it wants and the switch lacks.
    Foreign,
    Deliver,
    Drop,
}

/// A record, by the kind and id that the topology's exports use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mention {
    pub kind: String,
    pub id: Id<()>,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub node: String,
    pub bridge: String,
    pub table: u8,
    /// In the syntax of `ovs-ofctl`. `None` if no flow matched.
    pub flow: Option<String>,
    /// The same with names for numbers.
    pub explained: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub cause: Cause,
    /// The request arrived, and this is about its reply.
    pub is_reply: bool,
    pub text: String,
    /// What is at fault, as far as the caller may read it.
    pub records: Vec<Mention>,
    /// What to do about it, in a sentence.
    pub advice: String,
    /// Shell commands that do it, if any can.
    pub commands: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    PortDisabled,
    PortUnbound,
    PortUnplugged,
    NetworkDisabled,
    /// The source address or MAC is not the sender's.
    ForgedSource,
    /// A guest, or a host outside, may not answer DHCP.
    ForgedService,
    NoEgressRule,
    NoIngressRule,
    InvalidConnection,
    Firewall,
    /// The sender's subnet has no gateway address, or no router holds it.
    NoRouter,
    RouterDisabled,
    NoRoute,
    RoutingLoop,
    Unroutable,
    OtherScope,
    /// A fixed address behind SNAT cannot be reached from outside.
    BehindSnat,
    NoLiveGateway,
    FloatingIpUnassociated,
    /// Nothing has the address.
    NoSuchHost,
    NoSuchService,
    /// A load balancer, or a floating IP with forwardings, does not serve that port or that client.
    NoListener,
    /// A listener has nobody to send the connection to.
    NoMember,
    /// No node runs the HAProxy or strongSwan that the packet is for.
    NoAppliance,
    /// The packet reaches another host than the one that was meant.
    Misdelivered,
    /// No tunnel or wire leads on, or BFD finds the tunnel dead.
    NoPath,
    ForeignFlow,
    MissingFlow,
    /// The flows drop the packet for none of these reasons. Tenants are told this in place of the
    /// causes that concern hosts and flows.
    Unexplained,
}
