//! Ports of a floating IP that lead to a guest's.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::{
    Dependency, Feature, FloatingIp, Flows, Id, IpProtocol, Key, Kind, Meta, Port, PortRange, Record,
    RecordRef, Scope, standard_record,
};

pub(super) struct PortForwardings;

impl Feature for PortForwardings {
    fn kinds(&self) -> &[Kind] {
        &[PortForwarding::KIND]
    }
}

/// While a floating IP has any, their router is [`Attached`](crate::Attached) to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortForwarding {
    pub id: Id<PortForwarding>,
    pub meta: Meta,
    pub key: Key,
    pub floating: Id<FloatingIp>,
    pub protocol: IpProtocol,
    pub external: PortRange,
    pub port: Id<Port>,
    pub address: Ipv4Addr,
    /// One port, or as many as `external` has.
    pub internal: PortRange,
}

impl PortForwarding {
    /// Whether each port has a translation of its own, and so needs a flow.
    pub fn is_shifted(&self) -> bool {
        self.internal != self.external && self.internal.single().is_none()
    }
}

impl Record for PortForwarding {
    standard_record!(26, "port_forwarding", keyed);
    const COUNTED_FLOWS: Option<&str> = Some("the port ranges of port forwardings");

    fn flows(&self) -> Flows {
        let shifted = if self.is_shifted() { self.external.count() } else { 0 };
        Flows::new(0, shifted + self.external.masks().count() + self.internal.masks().count(), 2)
    }

    fn references(&self) -> Vec<RecordRef> {
        vec![self.floating.into(), self.port.into()]
    }

    fn move_address(&mut self, port: RecordRef, from: IpAddr, to: IpAddr) {
        if let IpAddr::V4(to) = to
            && port.is(self.port)
            && self.address == from
        {
            self.address = to;
        }
    }

    /// Its scope has the translation of each port that it shifts.
    fn dependencies(&self) -> Vec<Dependency> {
        let need = Dependency { holder: Scope::of(self.floating), needed: Scope::of(self.id) };
        Vec::from_iter(self.is_shifted().then_some(need))
    }

    fn summary(&self) -> String {
        format!("{} {} to {} port {}", self.protocol, self.external, self.address, self.internal)
    }
}
