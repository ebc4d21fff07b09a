//! Routers. A router's interfaces are the ports for which [`Port::interface_of`] names it.

use serde::{Deserialize, Serialize};

use crate::{
    Claim, Dependency, Flows, Id, Key, Link, Meta, Model, Network, Node, NodeBinding, Port, Record,
    RecordRef, Route, Scope, standard_record,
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
    pub nodes: Vec<NodeBinding>,
}

impl Router {
    pub const INTERFACE_OWNERS: [&str; 3] = [
        "network:router_interface",
        "network:router_interface_distributed",
        "network:ha_router_replicated_interface",
    ];
    pub const GATEWAY_OWNER: &str = "network:router_gateway";

    /// What only the router's gateway nodes need.
    pub fn gateway_scope(router: Id<Self>) -> Scope {
        Scope { record: router.into(), part: 1 }
    }

    /// What the interfaces of routers on a network link to.
    pub fn interfaces_on(network: Id<Network>) -> Link {
        Link::from(network).variant(9)
    }

    /// Whether the node has lost its uplink to an inside VLAN, by which it would send that network's replies.
    pub fn has_dead_inside_uplink_on(&self, node: &Node, model: &Model) -> bool {
        let interfaces =
            model.referrers::<Port>(self.id).filter(|it| it.interface_of().is_some() && it.admin_state_up);
        let mut networks =
            interfaces.filter_map(|port| model.get(port.network)).filter(|it| it.admin_state_up);
        !node.dead_physnets.is_empty() && networks.any(|network| network.has_dead_uplink_on(node))
    }

    /// What the routers of a flavor link to. Only the server knows flavors as a kind of record.
    pub fn of_flavor(flavor: uuid::Uuid) -> Link {
        Link::text("flavor", &flavor.to_string())
    }

    pub fn gateway_nodes(&self) -> &[NodeBinding] {
        self.gateway.as_ref().map_or(&[], |gateway| &gateway.nodes)
    }
}

impl Record for Router {
    standard_record!(9, "router", keyed);
    const COUNTED_FLOWS: Option<&str> = Some("the routes of routers");
    const CAN_FAIL_ON_NODES: bool = true;

    fn flows(&self) -> Flows {
        Flows::new(self.gateway.as_ref().map_or(0, |_| Network::MAX_SUBNETS), 2 * self.routes.len(), 0)
    }

    fn references(&self) -> Vec<RecordRef> {
        self.gateway.iter().flat_map(|gateway| [gateway.network.into(), gateway.port.into()]).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.gateway.take_if(|gateway| missing.is(gateway.network) || missing.is(gateway.port));
    }

    fn links(&self) -> Vec<Link> {
        let nodes = self.gateway_nodes().iter().map(|node_binding| node_binding.node.into());
        nodes.chain(self.options.flavor.map(Self::of_flavor)).collect()
    }

    fn claims(&self) -> Vec<Claim> {
        self.gateway_nodes().iter().map(|node_binding| node_binding.claim()).collect()
    }

    /// The external network needs no router in return, so its other routers stay off the node.
    fn dependencies(&self) -> Vec<Dependency> {
        let Some(gateway) = &self.gateway else { return Vec::new() };
        let (this, outside) = (Scope::of(self.id), Scope::of(gateway.network));
        let mut needs = vec![Dependency { holder: this, needed: outside }];
        for holder in gateway.nodes.iter().map(|node_binding| Scope::of(node_binding.node)) {
            let scopes = [
                this,
                Self::gateway_scope(self.id),
                outside,
                Network::unknown_unicast(gateway.network),
                Network::directory(gateway.network),
            ];
            needs.extend(scopes.map(|needed| Dependency { holder, needed }));
        }
        needs
    }
}
