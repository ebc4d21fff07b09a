//! What passes between the server and the controller. Both directions carry the newest state,
//! so a slow reader skips ahead and no queue can grow.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::sync::watch;

use crate::{
    Advertised, Appliance, Duties, Id, Mac, Model, Network, Node, Placement, Port, PortStatus, Progress,
};

/// The target under which both sides log the way from a request to a switch.
pub const CHANGE_LOG: &str = "deuteron::changes";

/// From the server to the controller.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The newest durable state of the cloud.
    pub model: watch::Receiver<Model>,
    /// The last [`NodeReport`](crate::NodeReport) of each node heard since the server started.
    pub reports: watch::Receiver<Model>,
    pub duties: watch::Receiver<Duties>,
}

/// Something that the controller knows and the model does not say yet. It is offered until the model does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// The port's status and [`ofport`](Port::ofport). Holds only while it is bound to `node`.
    PortStatus { port: Id<Port>, node: Id<Node>, status: PortStatus, ofport: Option<u32> },
    /// All that has [failed](Node::failed) on the node.
    Failed { node: Id<Node>, records: BTreeSet<uuid::Uuid> },
    /// Holds only while the port has that placement.
    Migration { port: Id<Port>, placement: Placement, progress: Progress },
    /// A [`Neighbour`](crate::Neighbour) was heard at `mac`, or with `None` has stopped answering.
    Neighbour { network: Id<Network>, address: IpAddr, mac: Option<Mac>, project_id: String },
    /// A router outside has advertised itself from this MAC, or with `None` is a default router no longer.
    Upstream { network: Id<Network>, address: IpAddr, offer: Option<(Mac, Advertised)> },
    /// It should move to the first of `better` that has an agent. Holds only while it is on `node`.
    Misplaced { appliance: Id<Appliance>, node: Option<Id<Node>>, better: Vec<Id<Node>> },
}

/// The operator's settings that shape what guests are told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `u32::MAX` is a lease without end.
    pub dhcp_lease_seconds: u32,
    /// When DHCPv4 clients renew and rebind. Zero leaves that to follow from the lease.
    pub dhcp_renewal_seconds: u32,
    pub dhcp_rebinding_seconds: u32,
    /// DHCPv4 broadcasts to every client that has no address yet.
    pub dhcp_broadcast_reply: bool,
    /// With no final dot.
    pub dns_domain: String,
    /// Where guests find their own node's services, on every network.
    pub service_address: Ipv4Addr,
    /// Routers' IPv6 default route, where their external subnets name no gateway.
    pub ipv6_gateway: Option<Ipv6Addr>,
    /// For how long after a migration a port's idle TCP connections can still be taken up again.
    pub migration_grace_seconds: u32,
    /// The most nodes that a flood is tunnelled to without relays.
    pub flood_fanout: u16,
    /// The packets a second that a node logs for one group, and the burst on top.
    pub log_rate: u32,
    pub log_burst: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dhcp_lease_seconds: 86_400,
            dhcp_renewal_seconds: 0,
            dhcp_rebinding_seconds: 0,
            dhcp_broadcast_reply: false,
            dns_domain: "openstacklocal".into(),
            service_address: Ipv4Addr::new(169, 254, 169, 254),
            ipv6_gateway: None,
            migration_grace_seconds: 900,
            flood_fanout: 256,
            log_rate: 100,
            log_burst: 25,
        }
    }
}
