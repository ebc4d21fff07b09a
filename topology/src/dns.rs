//! The names that guests can resolve. All names here are in lower case.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Id, Network};

/// A set of hosts that become visible together: a network's ports, or a project's floating IPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ZoneId(Uuid);

/// The id of the record that a [`Host`] stands for.
pub type HostId = Id<Host>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Empty, or relative to the zone's domains, or complete and with its final dot.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// The project of a named port, unless it is that of the port's network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_id: Option<String>,
}

impl ZoneId {
    pub fn of_network(network: Id<Network>) -> Self {
        Self(network.uuid())
    }

    pub fn of_project(project_id: &str) -> Self {
        Self(Id::<Self>::derived("project", project_id).uuid())
    }
}

/// The name that every address has, such as `host-10-0-0-5`.
pub fn generated_name(address: IpAddr) -> String {
    format!("host-{address}").replace(['.', ':'], "-")
}

/// The opposite of [`generated_name`].
pub fn generated_address(name: &str) -> Option<IpAddr> {
    let parts = name.strip_prefix("host-")?;
    let address = [".", ":"].into_iter().find_map(|joint| parts.replace('-', joint).parse().ok());
    address.filter(|&address| generated_name(address) == name)
}

/// What comes before `domain` in `name`. Either both have a final dot, or neither.
pub fn relative<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    name.strip_suffix(domain)?.strip_suffix('.')
}
