//! Firewall groups, their policies and rules. A group is [`Attached`](crate::Attached) to its ports.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Dependency, Direction, Family, Feature, Flows, Id, IpProtocol, Key, Kind, Link, Meta, PortRange, Record,
    RecordRef, Scope, standard_record,
};

pub(super) struct Firewalls;

impl Feature for Firewalls {
    fn kinds(&self) -> &[Kind] {
        &[FirewallGroup::KIND, FirewallPolicy::KIND, FirewallRule::KIND]
    }
}

/// With the port ranges that need the most. A shared rule's owner may give it those at any time.
const RULE_FLOWS: usize = 66;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallGroup {
    pub id: Id<FirewallGroup>,
    pub meta: Meta,
    pub key: Key,
    /// A group that is down allows nothing.
    pub admin_state_up: bool,
    pub shared: bool,
    pub ingress: Option<Id<FirewallPolicy>>,
    pub egress: Option<Id<FirewallPolicy>>,
}

impl FirewallGroup {
    /// No client can give a group this name.
    pub const DEFAULT_NAME: &str = "default";

    pub fn policy(&self, direction: Direction) -> Option<Id<FirewallPolicy>> {
        if direction == Direction::Ingress { self.ingress } else { self.egress }
    }

    pub fn policies(&self) -> impl Iterator<Item = Id<FirewallPolicy>> + use<> {
        self.ingress.into_iter().chain(self.egress)
    }
}

impl Record for FirewallGroup {
    standard_record!(27, "firewall_group", keyed);
    const CAN_FAIL_ON_NODES: bool = true;

    fn references(&self) -> Vec<RecordRef> {
        self.policies().map(RecordRef::from).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.ingress.take_if(|id| missing.is(*id));
        self.egress.take_if(|id| missing.is(*id));
    }

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }

    fn dependencies(&self) -> Vec<Dependency> {
        let scopes = self.policies().map(Scope::of).chain([Scope::common::<Self>()]);
        scopes.map(|needed| Dependency { holder: Scope::of(self.id), needed }).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallPolicy {
    pub id: Id<FirewallPolicy>,
    pub meta: Meta,
    pub key: Key,
    pub shared: bool,
    /// Someone has looked it over since it last changed.
    pub audited: bool,
    /// The first that matches decides.
    pub rules: Vec<Id<FirewallRule>>,
}

impl Record for FirewallPolicy {
    standard_record!(28, "firewall_policy", keyed);
    const COUNTED_FLOWS: Option<&str> = Some("the rules in firewall policies");

    /// The default policies are made for a project that only looks, so four rules are free.
    fn flows(&self) -> Flows {
        Flows::new(0, RULE_FLOWS * self.rules.len(), 4 * RULE_FLOWS)
    }

    fn references(&self) -> Vec<RecordRef> {
        self.rules.iter().map(|&rule| rule.into()).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.rules.retain(|&rule| !missing.is(rule));
    }

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirewallRule {
    pub id: Id<FirewallRule>,
    pub meta: Meta,
    pub key: Key,
    pub shared: bool,
    pub enabled: bool,
    pub action: FirewallAction,
    pub family: Family,
    pub protocol: Option<IpProtocol>,
    pub source: Option<Addresses>,
    pub destination: Option<Addresses>,
    pub source_port: Option<PortRange>,
    pub destination_port: Option<PortRange>,
}

/// The numbers are those on the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FirewallAction {
    Allow = 0,
    Deny = 1,
    /// Denies, and tells the sender.
    Reject = 2,
}

/// An address or a prefix, which is shown as it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Addresses {
    One(std::net::IpAddr),
    Prefix(IpNet),
}

impl Addresses {
    pub fn prefix(self) -> IpNet {
        match self {
            Self::One(address) => address.into(),
            Self::Prefix(prefix) => prefix,
        }
    }
}

impl Record for FirewallRule {
    standard_record!(29, "firewall_rule", keyed);

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }

    fn summary(&self) -> String {
        let end = |addresses: Option<Addresses>, ports: Option<PortRange>| {
            let place = addresses.map_or("anywhere".into(), |it| it.prefix().to_string());
            place + &ports.map(|ports| format!(" port {ports}")).unwrap_or_default()
        };
        let protocol = self.protocol.map_or(self.family.pick("IPv4", "IPv6").into(), |it| it.to_string());
        let (from, to) = (end(self.source, self.source_port), end(self.destination, self.destination_port));
        format!("{} {protocol} from {from} to {to}", format!("{:?}", self.action).to_lowercase())
    }
}
