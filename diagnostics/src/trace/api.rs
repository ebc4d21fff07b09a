//! The bodies of `POST /deuteron/v1/trace`.

use std::borrow::Cow;
use std::net::IpAddr;

use deuteron_server::PlannedWrite;
use deuteron_topology::{Family, Id};
use serde::{Deserialize, Serialize};
use strum::Display;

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
    pub from: Endpoint,
    pub to: Endpoint,
    /// Such as `TCP port 22`.
    pub traffic: String,
    pub outcome: Outcome,
    /// The headline, such as `Delivered: the packet arrives, and so does its reply.`
    pub summary: String,
    /// The cloud does its whole part for the packet and its reply. What a host outside or an appliance then
    /// does is not known, so only `outcome` says whether they arrive.
    pub delivered: bool,
    /// Where the request ends, as far as the caller may read it. The main record comes first. It is empty
    /// if the request is dropped.
    pub reached: Vec<RecordLink>,
    pub request: Vec<Step>,
    /// Empty if the request is dropped, or if the trace knows of nothing that could answer it.
    pub reply: Vec<Step>,
    /// Why the last step is a drop.
    pub drop: Option<DropReport>,
    /// What the trace had to assume, in sentences.
    pub caveats: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The packet arrives, and so does its reply.
    Delivered,
    Dropped,
    /// It is known to get only so far.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// Such as `alice (10.0.0.5)`.
    pub text: String,
    pub address: IpAddr,
    /// Empty for an outside address.
    pub records: Vec<RecordLink>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub kind: StepKind,
    pub text: String,
    /// What the step concerns, as far as the caller may read it. The main record comes first.
    pub records: Vec<RecordLink>,
    /// Where it happens. Only operators are told.
    pub node: Option<RecordLink>,
    /// The table lookups that led here.
    pub flows: Vec<Lookup>,
}

#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepKind {
    Send,
    /// ARP or neighbour discovery.
    Resolve,
    /// A port's security groups, or their absence.
    Security,
    Route,
    Nat,
    /// A router's active gateway takes the packet.
    Gateway,
    Tunnel,
    /// The packet enters or leaves a provider network.
    #[serde(rename = "wire")]
    #[strum(serialize = "wire")]
    ProviderNetwork,
    /// A flow that the controller does not want, or one that it wants and the switch lacks.
    #[serde(rename = "foreign")]
    #[strum(serialize = "foreign")]
    Drift,
    Deliver,
    /// The packet goes on to where the caller may not look.
    Leave,
    Drop,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Feature(Cow<'static, str>),
}

impl StepKind {
    /// A feature's own kind of step, by its name in the route's JSON.
    pub const fn feature(name: &'static str) -> Self {
        Self::Feature(Cow::Borrowed(name))
    }
}

/// A record, by the kind and id that the topology's exports use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordLink {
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
pub struct DropReport {
    pub cause: Cause,
    /// Nothing drops the request, and this is about its reply.
    pub is_reply: bool,
    pub text: String,
    /// What is at fault, as far as the caller may read it.
    pub records: Vec<RecordLink>,
    /// What to do about it, in a sentence.
    pub advice: String,
    /// Shell commands that do it, if the caller may run all of them.
    pub commands: Vec<String>,
    #[serde(skip)]
    pub(super) needs: Vec<Need>,
}

/// What a command needs of its caller.
#[derive(Clone, Debug)]
pub(super) enum Need {
    Write(PlannedWrite),
    /// The client has no way to name this project.
    SignInTo(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    /// No node runs the appliance that the packet is for.
    NoAppliance,
    /// The packet reaches another host than the one that was meant.
    Misdelivered,
    /// No tunnel or provider network leads on, or BFD finds the tunnel dead.
    NoPath,
    ForeignFlow,
    MissingFlow,
    /// The flows drop the packet for none of these reasons. Tenants get this in place of the
    /// causes that concern hosts and flows.
    Unexplained,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Feature(Cow<'static, str>),
}

impl Cause {
    /// A feature's own cause, by its name in the route's JSON.
    pub const fn feature(name: &'static str) -> Self {
        Self::Feature(Cow::Borrowed(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_of_the_core_and_of_features_survive_json() {
        let kinds = [
            (StepKind::ProviderNetwork, "wire"),
            (StepKind::Drift, "foreign"),
            (StepKind::feature("copy"), "copy"),
        ];
        for (kind, name) in kinds {
            assert_eq!((serde_json::to_value(&kind).unwrap(), kind.to_string()), (name.into(), name.into()));
            assert_eq!(serde_json::from_value::<StepKind>(name.into()).unwrap(), kind);
        }
        for (cause, name) in [(Cause::BehindSnat, "behind_snat"), (Cause::feature("no_copy"), "no_copy")] {
            assert_eq!(
                (serde_json::to_value(&cause).unwrap(), cause.to_string()),
                (name.into(), name.into())
            );
            assert_eq!(serde_json::from_value::<Cause>(name.into()).unwrap(), cause);
        }
    }
}
