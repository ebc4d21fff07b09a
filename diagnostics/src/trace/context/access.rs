//! What the viewer may know.

use std::net::IpAddr;

use deuteron_topology::{Model, Network, Port, Record, RecordRef};

use super::Context;

type CanRead = Box<dyn Fn(&Model, RecordRef) -> bool + Send>;

pub enum Access {
    Operator,
    /// Learns nothing of hosts, flows or other projects.
    Tenant {
        project: String,
        can_read: CanRead,
    },
}

impl Access {
    pub fn is_operator(&self) -> bool {
        matches!(self, Self::Operator)
    }
}

impl Context {
    pub fn can_read(&self, record: impl Into<RecordRef>) -> bool {
        match &self.access {
            Access::Operator => true,
            Access::Tenant { can_read, .. } => can_read(&self.model, record.into()),
        }
    }

    pub fn owns<T: Record>(&self, record: &T) -> bool {
        match &self.access {
            Access::Operator => true,
            Access::Tenant { project, .. } => {
                record.meta().is_some_and(|meta| meta.project_id == *project) && self.can_read(record.id())
            }
        }
    }

    /// Whether the viewer may learn what the port does with a packet.
    pub fn can_inspect(&self, port: &Port) -> bool {
        if let Some(owner) = self.service_owner(port) {
            return self.can_read(owner);
        }
        if let Some(floating) = self.floating_of(port) {
            let target = floating.target.and_then(|target| self.model.get(target.port));
            return self.can_read(floating.id) && target.is_none_or(|port| self.owns(port));
        }
        self.router_of(port).map_or_else(|| self.owns(port), |router| self.can_read(router.id))
    }

    /// Whether a router that the viewer may not see could lead from outside to `address` of the port. On
    /// another project's network that holds whether or not there is one, so that the two look the same.
    pub fn is_way_in_hidden(&self, port: &Port, address: IpAddr) -> bool {
        let Some(network) = self.model.get(port.network).filter(|it| !it.is_provider()) else { return false };
        match self.subnet_with(network.id, address).and_then(|subnet| self.router_on(subnet)) {
            Some(router) => !self.can_read(router.id),
            None => !self.owns(network),
        }
    }

    /// Whether the trace must stop short of this next hop. On another project's network an address that
    /// nobody has is hidden too, so that the two cannot be told apart.
    pub fn is_hidden_hop(&self, network: &Network, address: IpAddr) -> bool {
        if self.access.is_operator() {
            return false;
        }
        let arp_responder = self.arp_responder(network, address).map(|(port, _)| port);
        match self.port_with_address(network.id, address).filter(|port| self.can_inspect(port)) {
            Some(_) => arp_responder.is_some_and(|port| !self.can_inspect(port)),
            None => match arp_responder.or(self.port_with_address(network.id, address)) {
                Some(port) => !self.can_inspect(port),
                None => {
                    let is_guests = self.learned_mac(network.id, address).filter(|_| address.is_ipv6());
                    let is_guests = is_guests.and_then(|mac| self.port_with_mac(network.id, mac)).is_some();
                    !(self.owns(network)
                        || network.external && !is_guests && self.is_upstream_gateway(network.id, address))
                }
            },
        }
    }
}
