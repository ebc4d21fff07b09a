//! Programs that a gateway node runs for a tenant, each in a namespace that is plugged in like a guest.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::balancer::{Counters, LoadBalancer, Proxy};
use crate::vpn::Tunnel;
use crate::{Id, Key, Kind, KindInfo, Link, Mac, Model, Node, Port, Record, RecordRef, Router};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    Haproxy,
    Strongswan,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Haproxy => "HAProxy",
            Self::Strongswan => "strongSwan",
        }
    }
}

/// It is [`Attached`](crate::Attached) to its port, and runs where that is bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appliance {
    pub key: Key,
    /// The load balancer or router that it works for.
    pub owner: Uuid,
    pub program: Program,
    pub port: Id<Port>,
    /// Why its agent cannot run it as wanted.
    pub problem: Option<String>,
}

impl Appliance {
    pub fn id_of(owner: impl Into<Uuid>) -> Id<Self> {
        Id::derived("appliance", &owner.into().to_string())
    }

    pub fn node(&self, model: &Model) -> Option<Id<Node>> {
        model.get(self.port)?.node()
    }

    /// A router's appliance belongs on its active gateway.
    pub fn router<'m>(&self, model: &'m Model) -> Option<&'m Router> {
        model.get(Id::new(self.owner))
    }

    /// The nodes that could run it, the best first. Each appliance has its own order, which spreads them.
    pub fn candidates(&self, model: &Model) -> Vec<Id<Node>> {
        let network = model.get(self.port).and_then(|port| model.get(port.network));
        let mut nodes: Vec<&Node> = match self.router(model) {
            Some(router) => router.gateway_nodes().iter().filter_map(|it| model.get(it.node)).collect(),
            None => {
                let mut gateways = Vec::from_iter(model.referrers::<Node>(Node::GATEWAYS));
                gateways.sort_by_key(|node| node.id.uuid().as_u128() ^ self.owner.as_u128());
                gateways
            }
        };
        nodes.retain(|Node { admin_state_up, facts, .. }| {
            *admin_state_up
                && facts.abilities.programs.contains(&self.program)
                && network.is_some_and(|network| network.segment_on(facts).is_some())
        });
        nodes.into_iter().map(|node| node.id).collect()
    }
}

impl Record for Appliance {
    const KIND: Kind = &KindInfo::of::<Self>(43, "appliance");

    fn id(&self) -> Id<Self> {
        Self::id_of(self.owner)
    }

    fn key(&self) -> Option<Key> {
        Some(self.key)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into()]
    }

    fn links(&self) -> Vec<Link> {
        vec![match self.program {
            Program::Haproxy => Id::<LoadBalancer>::new(self.owner).into(),
            Program::Strongswan => Id::<Router>::new(self.owner).into(),
        }]
    }

    fn forget_status(&mut self) {
        self.problem = None;
    }

    fn summary(&self) -> String {
        self.program.name().into()
    }
}

/// What its node's agent is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliancePlan {
    pub network: ApplianceNetwork,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceNetwork {
    pub port: Id<Port>,
    pub mac: Mac,
    pub mtu: u16,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<ApplianceRoute>,
    pub forwards: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceRoute {
    pub destination: IpNet,
    pub nexthop: IpAddr,
    pub mtu: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Proxy(Proxy),
    Tunnels(Vec<Tunnel>),
}

/// What its node's agent sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplianceStatus {
    pub problem: Option<String>,
    /// Whether each member or connection works, as far as that is known.
    pub health: BTreeMap<Uuid, bool>,
    /// By listener.
    pub traffic: BTreeMap<Uuid, Counters>,
}

pub type ApplianceStatuses = BTreeMap<Id<Appliance>, ApplianceStatus>;
