//! Routers, floating IPs, address scopes, and the neighbours that routers learn.
//!
//! A router's interfaces are the ports for which [`Port::interface_of`] names it.

use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Attached, Claim, Family, Id, Key, Kind, KindInfo, Link, Mac, Meta, Model, Need, Network, Placement, Port,
    Record, RecordRef, Route, Scope, standard_record,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Router {
    pub id: Id<Router>,
    pub meta: Meta,
    pub key: Key,
    pub admin_state_up: bool,
    /// Routes to one destination share its traffic.
    pub routes: Vec<Route>,
    pub gateway: Option<Gateway>,
    #[serde(default)]
    pub options: RouterOptions,
}

/// What was asked for about where a router runs. Only the scheduler reads it, and no flow does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouterOptions {
    /// Kept for clients: every router is distributed.
    pub distributed: bool,
    /// Only `Some(false)` goes without standbys.
    pub ha: Option<bool>,
    pub zone_hints: Vec<String>,
    pub flavor: Option<uuid::Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    pub network: Id<Network>,
    /// Holds the router's MAC and addresses on that network. Its `device_id` is the router.
    pub port: Id<Port>,
    pub enable_snat: bool,
    /// In order: each serves only while all before it are dead. Each carries the network.
    pub nodes: Vec<Placement>,
}

impl Router {
    pub const INTERFACE_OWNERS: [&str; 3] = [
        "network:router_interface",
        "network:router_interface_distributed",
        "network:ha_router_replicated_interface",
    ];
    pub const GATEWAY_OWNER: &str = "network:router_gateway";

    /// What only the router's gateway nodes need.
    pub fn gateway_duties(router: Id<Self>) -> Scope {
        Scope { record: router.into(), part: 1 }
    }

    /// What the interfaces of routers on a network link to.
    pub fn interfaces_on(network: Id<Network>) -> Link {
        Link::from(network).variant(9)
    }

    /// What the routers of a flavor link to. Only the server knows flavors as a kind of record.
    pub fn of_flavor(flavor: uuid::Uuid) -> Link {
        Link::text("flavor", &flavor.to_string())
    }

    pub fn gateway_nodes(&self) -> &[Placement] {
        self.gateway.as_ref().map_or(&[], |gateway| &gateway.nodes)
    }
}

impl Record for Router {
    standard_record!(9, "router", keyed);

    fn references(&self) -> Vec<RecordRef> {
        self.gateway.iter().flat_map(|gateway| [gateway.network.into(), gateway.port.into()]).collect()
    }

    fn links(&self) -> Vec<Link> {
        let nodes = self.gateway_nodes().iter().map(|placement| placement.node.into());
        nodes.chain(self.options.flavor.map(Self::of_flavor)).collect()
    }

    fn claims(&self) -> Vec<Claim> {
        self.gateway_nodes().iter().map(|placement| placement.claim()).collect()
    }

    /// The external network needs no router in return, so its other routers stay off the node.
    fn needs(&self) -> Vec<Need> {
        let Some(gateway) = &self.gateway else { return Vec::new() };
        let (this, outside) = (Scope::of(self.id), Scope::of(gateway.network));
        let mut needs = vec![Need { holder: this, needed: outside }];
        for holder in gateway.nodes.iter().map(|placement| Scope::of(placement.node)) {
            let scopes = [
                this,
                Self::gateway_duties(self.id),
                outside,
                Network::unknown_unicast(gateway.network),
                Network::directory(gateway.network),
            ];
            needs.extend(scopes.map(|needed| Need { holder, needed }));
        }
        needs
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FloatingIp {
    pub id: Id<FloatingIp>,
    pub meta: Meta,
    pub key: Key,
    pub network: Id<Network>,
    /// Holds the address, and the MAC that it has on its guest's node. Its `device_id` is this record.
    pub own_port: Id<Port>,
    pub address: Ipv4Addr,
    pub target: Option<FloatingTarget>,
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FloatingTarget {
    pub port: Id<Port>,
    /// One of the port's fixed addresses.
    pub address: Ipv4Addr,
    /// Has an interface on that address's subnet, and its gateway on the floating IP's network.
    pub router: Id<Router>,
}

impl FloatingIp {
    pub const PORT_OWNER: &str = "network:floatingip";

    /// Its target's, or that of its port forwardings.
    pub fn router(&self) -> Option<Id<Router>> {
        self.target.map(|target| target.router).or_else(|| self.attached.get())
    }
}

impl Record for FloatingIp {
    standard_record!(10, "floatingip", keyed);

    fn references(&self) -> Vec<RecordRef> {
        let target = self.target.iter().flat_map(|target| [target.port.into(), target.router.into()]);
        target.chain(self.attached.records()).chain([self.network.into()]).collect()
    }

    /// Its scope leads to those of its port forwardings.
    fn needs(&self) -> Vec<Need> {
        let need = |router| Need { holder: Router::gateway_duties(router), needed: Scope::of(self.id) };
        Vec::from_iter(self.attached.get().map(need))
    }

    fn summary(&self) -> String {
        self.address.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressScope {
    pub id: Id<AddressScope>,
    pub meta: Meta,
    pub family: Family,
    pub shared: bool,
}

impl Record for AddressScope {
    standard_record!(11, "address_scope");

    fn links(&self) -> Vec<Link> {
        self.shared.then_some(Link::EVERYONE).into_iter().collect()
    }
}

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
    pub const MOST_ROUTERS: usize = 8;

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
