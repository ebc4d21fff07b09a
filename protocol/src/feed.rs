//! What passes between the server and the controller. Both directions carry the newest state,
//! so a slow reader skips ahead and no queue can grow.

use std::collections::BTreeSet;
use std::net::IpAddr;

use tokio::sync::watch;

use crate::Leases;
use deuteron_topology::{
    Advertised, Appliance, Id, Mac, MigrationProgress, Model, Network, Node, NodeBinding, Port, PortStatus,
    Router,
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
    pub duties: watch::Receiver<Leases>,
}

/// Something that the controller knows and the model does not say yet. It is offered until the model does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatusUpdate {
    /// The port's status and [`ofport`](Port::ofport). Holds only while it is bound to `node`.
    PortStatus { port: Id<Port>, node: Id<Node>, status: PortStatus, ofport: Option<u32> },
    /// All that has [failed](Node::failed) on the node.
    Failed { node: Id<Node>, records: BTreeSet<uuid::Uuid> },
    /// Holds only while the port has that placement.
    Migration { port: Id<Port>, node_binding: NodeBinding, progress: MigrationProgress },
    /// A [`Neighbour`](deuteron_topology::Neighbour) was heard at `mac`, or with `None` has stopped answering.
    Neighbour { network: Id<Network>, address: IpAddr, mac: Option<Mac>, project_id: String },
    /// A router outside has advertised itself from this MAC, or with `None` is a default router no longer.
    Upstream { network: Id<Network>, address: IpAddr, offer: Option<(Mac, Advertised)> },
    /// Whether the node [is down](Node::is_down).
    Liveness { node: Id<Node>, is_down: bool },
    /// All of a gateway's [dead physical networks](Node::dead_physnets).
    DeadPhysnets { node: Id<Node>, physnets: BTreeSet<String> },
    /// The router's gateways should be these, in this order. Holds only while they are `from`.
    GatewayOrder { router: Id<Router>, from: Vec<Id<Node>>, to: Vec<Id<Node>> },
    /// It should move to the first of `better` that has an agent. Holds only while it is on `node` alone.
    Misplaced { appliance: Id<Appliance>, node: Option<Id<Node>>, may_hand_over: bool, better: Vec<Id<Node>> },
    /// The instance that is starting at this port should take the appliance's new traffic.
    SuccessorReady { appliance: Id<Appliance>, port: Id<Port> },
    /// The appliance's second instance, at this port, should be removed.
    HandoverOver { appliance: Id<Appliance>, port: Id<Port> },
}
