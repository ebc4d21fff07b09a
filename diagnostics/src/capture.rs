//! What `GET /deuteron/v1/capture` is asked for, and which interface that means.

use std::time::Duration;

use deuteron_protocol::capture::{Capture, FilterError, Source};
use deuteron_topology::{Appliance, Id, Model, Node, Port};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const DEFAULT_SECONDS: u32 = 60;
pub const MAX_SECONDS: u32 = 3600;
/// The least that holds an Ethernet header with a VLAN tag.
const MIN_SNAPLEN: u16 = 18;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// A name or an id.
    pub port: String,
    pub filter: Option<String>,
    pub count: Option<u64>,
    pub seconds: Option<u32>,
    pub snaplen: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("count must be at least 1, seconds from 1 to {MAX_SECONDS}, and snaplen at least {MIN_SNAPLEN}")]
    OutOfRange,
    #[error("the port exists only in the flows, and has no interface; capture on a guest's port")]
    NoInterface,
    #[error("the port is not bound; start its guest first")]
    Unbound,
}

/// Where a port's frames are.
pub fn locate(port: &Port) -> Result<(Id<Node>, Source), Error> {
    if port.role().is_distributed() {
        return Err(Error::NoInterface);
    }
    let source = Source { interface: port.interface(), vlan: port.parent_port.map(|parent| parent.vlan) };
    Ok((port.node().ok_or(Error::Unbound)?, source))
}

/// An appliance's frames are the operator's, such as a VPN's key exchange.
pub fn is_guest_of(model: &Model, port: Id<Port>, project: &str) -> bool {
    model
        .get(port)
        .is_some_and(|port| port.meta.project_id == project && port.attached.get::<Appliance>().is_none())
}

impl Request {
    pub fn capture(&self, source: Source) -> Result<Capture, Error> {
        let (seconds, snaplen) = (self.seconds.unwrap_or(DEFAULT_SECONDS), self.snaplen.unwrap_or(u16::MAX));
        if self.count == Some(0) || !(1..=MAX_SECONDS).contains(&seconds) || snaplen < MIN_SNAPLEN {
            return Err(Error::OutOfRange);
        }
        let filter =
            self.filter.as_deref().filter(|text| !text.trim().is_empty()).map(str::parse).transpose()?;
        let duration = Duration::from_secs(seconds.into());
        Ok(Capture { id: Uuid::new_v4(), source, filter, count: self.count, duration, snaplen })
    }
}
