//! Programs that a gateway node runs for a tenant, each in a namespace that is plugged in like a guest.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Handover, HandoverStep, Id, InstanceRole, Key, Kind, KindInfo, Link, Model, Network, Node, Port, Program,
    Record, RecordRef, Router,
};

/// It is [`Attached`](crate::Attached) to its port, and runs where that is bound.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appliance {
    pub key: Key,
    /// The record that it works for, of the kind that its program names.
    pub owner: Uuid,
    pub program: Program,
    /// That of the instance which takes new traffic.
    pub port: Id<Port>,
    /// Why its agent cannot run it as wanted.
    pub problem: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// Whether that instance's own connections leave from [`LOW_PORTS`](crate::LOW_PORTS).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_low_ports: bool,
    /// Where the last handover was given up. The next tries another node, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_successor: Option<Id<Node>>,
    /// How many were given up after they had begun to run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub lost_successors: u32,
    /// When its latest checks failed, by the record that was checked. Its own node may turn out to be at fault.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_checks: BTreeMap<Uuid, Timestamp>,
    /// When its node last stopped being [cut off](Self::is_cut_off).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejoined_at: Option<Timestamp>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Appliance {
    pub fn new(key: Key, owner: Uuid, program: Program, port: Id<Port>) -> Self {
        Self {
            key,
            owner,
            program,
            port,
            problem: None,
            handover: None,
            uses_low_ports: false,
            failed_successor: None,
            lost_successors: 0,
            failed_checks: BTreeMap::new(),
            rejoined_at: None,
        }
    }

    pub fn id_of(owner: impl Into<Uuid>) -> Id<Self> {
        Id::derived("appliance", &owner.into().to_string())
    }

    /// The port and the role of each instance. The one that takes new traffic is first.
    pub fn instances(&self) -> impl Iterator<Item = (Id<Port>, InstanceRole)> {
        let second = self.handover.as_ref().map(|it| (it.port, it.role()));
        let role = match second {
            Some((_, InstanceRole::Starting)) => InstanceRole::Leaving,
            _ => InstanceRole::Active,
        };
        [(self.port, role)].into_iter().chain(second)
    }

    pub fn ports(&self) -> impl Iterator<Item = Id<Port>> {
        self.instances().map(|(port, _)| port)
    }

    pub fn uses_low_ports_at(&self, port: Id<Port>) -> bool {
        self.uses_low_ports == (port == self.port)
    }

    /// During a handover, the old instance's port and the new one's.
    pub fn old_and_new_port(&self) -> Option<(Id<Port>, Id<Port>)> {
        self.handover.as_ref().map(|second| match second.step {
            HandoverStep::Starting => (self.port, second.port),
            HandoverStep::Finishing => (second.port, self.port),
        })
    }

    pub fn owner_record(&self) -> RecordRef {
        RecordRef { kind: self.program.owner, uuid: self.owner }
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
        nodes.retain(|node| network.is_some_and(|network| self.can_run_on(node, network)));
        nodes.into_iter().map(|node| node.id).collect()
    }

    /// Whether the node is enabled and not draining, has the program, and reaches the network of the appliance's port.
    pub fn can_run_on(&self, node: &Node, network: &Network) -> bool {
        node.admin_state_up
            && !node.is_draining
            && node.facts.capabilities.programs.contains(&self.program)
            && network.segment_on(&node.facts).is_some()
            && !network.has_dead_uplink_on(node)
    }

    /// Whether its node is known to have lost the network of its port.
    pub fn is_cut_off(&self, model: &Model) -> bool {
        let place =
            model.get(self.port).and_then(|port| model.get(port.node()?).zip(model.get(port.network)));
        place.is_some_and(|(node, network)| network.is_lost_on(node))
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
        self.ports().map(RecordRef::from).collect()
    }

    fn links(&self) -> Vec<Link> {
        vec![self.owner_record().into()]
    }

    fn forget_status(&mut self) {
        self.problem = None;
    }

    fn summary(&self) -> String {
        self.program.name.into()
    }
}
