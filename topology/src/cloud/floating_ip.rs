//! Floating IPs.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::{
    Attached, Dependency, Id, Key, Meta, Network, Port, Record, RecordRef, Router, Scope, standard_record,
};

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
    const DISPLAY_NAME: Option<&str> = Some("floating IP");
    const CAN_FAIL_ON_NODES: bool = true;

    fn references(&self) -> Vec<RecordRef> {
        let target = self.target.iter().flat_map(|target| [target.port.into(), target.router.into()]);
        target.chain(self.attached.records()).chain([self.network.into()]).collect()
    }

    fn drop_reference(&mut self, missing: RecordRef) {
        self.target.take_if(|target| missing.is(target.port) || missing.is(target.router));
        self.attached.detach(missing);
    }

    fn move_address(&mut self, port: RecordRef, from: IpAddr, to: IpAddr) {
        let IpAddr::V4(to) = to else { return };
        if port.is(self.own_port) && self.address == from {
            self.address = to;
        }
        if let Some(target) = self.target.as_mut().filter(|it| port.is(it.port) && it.address == from) {
            target.address = to;
        }
    }

    /// Its scope leads to those of its port forwardings.
    fn dependencies(&self) -> Vec<Dependency> {
        let need = |router| Dependency { holder: Router::gateway_scope(router), needed: Scope::of(self.id) };
        Vec::from_iter(self.attached.get().map(need))
    }

    fn summary(&self) -> String {
        self.address.to_string()
    }
}
