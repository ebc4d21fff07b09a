//! Port security, security groups and address groups.

use std::collections::BTreeSet;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Dependency, Direction, Family, Flows, Id, Key, Link, Mac, Meta, PortRange, Record, RecordRef, Scope,
    standard_record,
};

/// A port's share of these settings. With `enabled` off, both lists are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortSecurity {
    pub enabled: bool,
    /// All stateful, or all stateless.
    pub groups: BTreeSet<Id<SecurityGroup>>,
    pub address_pairs: Vec<AddressPair>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressPair {
    pub prefix: IpNet,
    /// It was given with no prefix length, and is shown so.
    pub is_bare: bool,
    pub mac: Mac,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub id: Id<SecurityGroup>,
    pub meta: Meta,
    pub key: Key,
    pub stateful: bool,
}

impl SecurityGroup {
    /// No client can give a group this name.
    pub const DEFAULT_NAME: &str = "default";

    pub fn is_default(&self) -> bool {
        self.meta.name == Self::DEFAULT_NAME
    }

    /// Finds a project's default group.
    pub fn default_of(project_id: &str) -> Link {
        Link::project(project_id).variant(1)
    }

    /// The addresses of the group's ports. Its main scope holds its rules.
    pub fn members(group: Id<Self>) -> Scope {
        Scope { record: group.into(), part: 1 }
    }
}

impl Record for SecurityGroup {
    standard_record!(6, "security_group", keyed);

    fn links(&self) -> Vec<Link> {
        self.is_default().then(|| Self::default_of(&self.meta.project_id)).into_iter().collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecurityRule {
    pub id: Id<SecurityRule>,
    pub meta: Meta,
    pub key: Key,
    pub group: Id<SecurityGroup>,
    pub direction: Direction,
    pub family: Family,
    pub protocol: Option<Protocol>,
    /// Destination ports; for ICMP, the type.
    pub port_range_min: Option<u16>,
    /// For ICMP, the code.
    pub port_range_max: Option<u16>,
    pub remote: Remote,
    /// The server made it along with its group.
    pub is_built_in: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protocol {
    /// As the API shows it: a name or a number.
    pub name: String,
    /// Zero is any protocol, as in Neutron.
    pub number: u8,
}

/// The other end of the connections that a rule allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remote {
    Anywhere,
    /// Keeps its host bits, as Neutron does.
    Prefix(IpNet),
    Group(Id<SecurityGroup>),
    AddressGroup(Id<AddressGroup>),
}

impl Remote {
    pub fn prefix(self) -> Option<IpNet> {
        if let Self::Prefix(prefix) = self { Some(prefix) } else { None }
    }

    pub fn group(self) -> Option<Id<SecurityGroup>> {
        if let Self::Group(group) = self { Some(group) } else { None }
    }

    pub fn address_group(self) -> Option<Id<AddressGroup>> {
        if let Self::AddressGroup(group) = self { Some(group) } else { None }
    }

    /// The scope that lists the addresses of a remote that is a group.
    pub fn members(self) -> Option<Scope> {
        match self {
            Self::Anywhere | Self::Prefix(_) => None,
            Self::Group(group) => Some(SecurityGroup::members(group)),
            Self::AddressGroup(group) => Some(Scope::of(group)),
        }
    }
}

impl SecurityRule {
    /// Finds a group's own rules, and not those that only name it as their remote.
    pub fn of_group(group: Id<SecurityGroup>) -> Link {
        Link::from(group).variant(1)
    }
}

impl Record for SecurityRule {
    standard_record!(7, "security_group_rule", keyed);

    fn flows(&self) -> Flows {
        let range = self.port_range_min.zip(self.port_range_max);
        Flows::new(0, range.map_or(0, |(first, last)| PortRange { first, last }.masks().count()), usize::MAX)
    }

    fn references(&self) -> Vec<RecordRef> {
        self.remote.members().map(|scope| scope.record).into_iter().chain([self.group.into()]).collect()
    }

    fn links(&self) -> Vec<Link> {
        vec![Self::of_group(self.group)]
    }

    fn dependencies(&self) -> Vec<Dependency> {
        self.remote
            .members()
            .map(|needed| Dependency { holder: Scope::of(self.group), needed })
            .into_iter()
            .collect()
    }

    fn summary(&self) -> String {
        let protocol = self.protocol.as_ref().map_or("any", |protocol| &protocol.name);
        format!("{:?} {:?} {protocol}", self.direction, self.family).to_lowercase()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressGroup {
    pub id: Id<AddressGroup>,
    pub meta: Meta,
    pub key: Key,
    pub addresses: BTreeSet<IpNet>,
}

impl Record for AddressGroup {
    standard_record!(8, "address_group", keyed);
    const COUNTED_FLOWS: Option<&str> = Some("the addresses in address groups");

    fn flows(&self) -> Flows {
        Flows::new(0, self.addresses.len(), 0)
    }
}
