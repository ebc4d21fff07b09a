//! The neighbours that routers learn by ARP and neighbour discovery.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Id, Key, Kind, KindInfo, Link, Mac, Model, Network, Port, Record, RecordRef};

/// Where an address was last heard from, when no port says for certain: an outside host, or
/// an address that guests share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub key: Key,
    pub network: Id<Network>,
    pub address: IpAddr,
    pub mac: Mac,
    pub learned_at: Timestamp,
    /// The project whose traffic led to it, in whose share of the network's neighbours it counts.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub project_id: String,
    /// It advertises itself as a default router. Only its advertisements can then change `mac`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advertised: Option<Advertised>,
}

/// What a router outside says of itself. The time left is not stored, so repeats cause no write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advertised {
    pub preference: Preference,
    pub lifetime_seconds: u16,
}

/// Of a default router (RFC 4191), best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preference {
    High,
    Medium,
    Low,
}

/// What a neighbour advertises, if it is a default router.
pub type Offer = Option<(Mac, Advertised)>;

impl Neighbour {
    /// The most that a network keeps as default routers.
    pub const MAX_ROUTERS: usize = 8;

    /// What those that advertise themselves on a network link to.
    pub fn routers_on(network: Id<Network>) -> Link {
        Link::from(network).variant(134)
    }

    /// Only a port of the external network's own project may be its way out.
    pub fn may_be_router(network: &Network, port: &Port) -> bool {
        port.meta.project_id == network.meta.project_id
    }

    /// The one to send to. Among equals it is the first that was heard, so a newcomer moves no traffic.
    pub fn best_router<'a>(routers: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        routers
            .into_iter()
            .min_by_key(|it| (it.advertised.map(|it| it.preference), it.learned_at, it.address))
    }

    pub fn stored_offer(model: &Model, network: Id<Network>, address: IpAddr) -> Offer {
        model.get(Self::id_of(network, address)).and_then(|it| Some((it.mac, it.advertised?)))
    }

    pub fn id_of(network: Id<Network>, address: IpAddr) -> Id<Self> {
        Id::derived("neighbour", &format!("{network} {address}"))
    }
}

impl Record for Neighbour {
    const KIND: Kind = &KindInfo::of::<Self>(12, "neighbour");

    fn id(&self) -> Id<Self> {
        Self::id_of(self.network, self.address)
    }

    fn key(&self) -> Option<Key> {
        Some(self.key)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.network.into()]
    }

    fn links(&self) -> Vec<Link> {
        self.advertised.map(|_| Self::routers_on(self.network)).into_iter().collect()
    }

    fn forget_status(&mut self) {
        self.advertised.iter_mut().for_each(|advertised| advertised.lifetime_seconds = 0);
    }

    fn summary(&self) -> String {
        format!("{} at {}", self.address, self.mac)
    }
}
