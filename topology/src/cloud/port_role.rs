//! What a port is for, and which record it serves.

use crate::{FloatingIp, Id, Model, Port, Record, RecordRef, Router};

/// What a port is for, as its `device_owner` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortRole {
    Guest,
    /// Stands in the way of deleting neither its subnets nor its network.
    Dhcp,
    /// Has the addresses that it asks for and no others, on any subnet.
    RouterInterface,
    RouterGateway,
    /// Holds one IPv4 address.
    FloatingIp,
    /// Any other part of the network itself.
    OtherService,
}

impl PortRole {
    /// Whether the port exists on every node that needs it, and so is bound to none.
    pub fn is_distributed(self) -> bool {
        matches!(self, Self::RouterInterface | Self::RouterGateway | Self::FloatingIp | Self::Dhcp)
    }
}

impl Port {
    pub const DHCP_OWNER: &str = "network:dhcp";

    pub fn role(&self) -> PortRole {
        match self.device_owner.as_str() {
            owner if !owner.starts_with("network:") => PortRole::Guest,
            owner if Router::INTERFACE_OWNERS.contains(&owner) => PortRole::RouterInterface,
            Router::GATEWAY_OWNER => PortRole::RouterGateway,
            FloatingIp::PORT_OWNER => PortRole::FloatingIp,
            Self::DHCP_OWNER => PortRole::Dhcp,
            _ => PortRole::OtherService,
        }
    }

    /// The record that `device_id` names, whose kind follows from the role. In any other role it is text.
    pub fn device(&self) -> Option<RecordRef> {
        let kind = match self.role() {
            PortRole::RouterInterface | PortRole::RouterGateway => Router::KIND,
            PortRole::FloatingIp => FloatingIp::KIND,
            PortRole::Guest | PortRole::Dhcp | PortRole::OtherService => return None,
        };
        Some(RecordRef { kind, uuid: self.device_id.parse().ok()? })
    }

    /// The router of which this port is an interface.
    pub fn interface_of(&self) -> Option<Id<Router>> {
        (self.role() == PortRole::RouterInterface).then(|| self.device()?.id())?
    }

    /// The router that has this port as its gateway.
    pub fn gateway_of<'m>(&self, model: &'m Model) -> Option<&'m Router> {
        let router: &Router = model.get(self.device()?.id()?)?;
        (router.gateway.as_ref()?.port == self.id).then_some(router)
    }

    /// The floating IP whose address this port holds.
    pub fn floating_ip<'m>(&self, model: &'m Model) -> Option<&'m FloatingIp> {
        model.get::<FloatingIp>(self.device()?.id()?).filter(|ip| ip.own_port == self.id)
    }

    /// Whether the network's DHCP server answers from this port. These are Neutron's device ids.
    pub fn serves_dhcp(&self) -> bool {
        self.role() == PortRole::Dhcp
            && (self.device_id.starts_with("dhcp") || self.device_id == "reserved_dhcp_port")
    }
}
