//! A stand-in for an agent and its connection, which applies the messages that the server would send.

use std::collections::BTreeMap;

use deuteron_protocol::appliance::AppliancePlan;
use deuteron_protocol::{HostedGateway, LocalPort, NodePlan, ServerMessage};
use deuteron_topology::dns::{Host, HostId, ZoneId};
use deuteron_topology::{Appliance, Id};

use crate::agents::desired::DesiredState;

#[derive(Default)]
pub struct Agent {
    sent: Option<DesiredState>,
    pub state: AgentState,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentState {
    plan: Option<NodePlan>,
    local_ports: BTreeMap<u16, LocalPort>,
    gateways: BTreeMap<u16, HostedGateway>,
    appliances: BTreeMap<Id<Appliance>, AppliancePlan>,
    zones: BTreeMap<ZoneId, (String, BTreeMap<HostId, Host>)>,
}

impl Agent {
    pub fn catch_up(&mut self, desired: DesiredState) {
        // The connection of a deleted node ends.
        if desired.plan.is_none() {
            *self = Self::default();
        }
        desired.messages_since(self.sent.as_ref()).into_iter().for_each(|message| self.state.apply(message));
        self.sent = Some(desired);
    }
}

impl AgentState {
    fn apply(&mut self, message: ServerMessage) {
        match message {
            ServerMessage::Plan(plan) => self.plan = Some(plan),
            ServerMessage::Names(names) => {
                update(&mut self.zones.entry(names.zone).or_default().1, names.hosts)
            }
            ServerMessage::Services(services) => {
                update(&mut self.local_ports, services.local_ports);
                update(&mut self.gateways, services.gateways);
                update(&mut self.appliances, services.appliances);
                for (zone, domain) in services.zones {
                    let (_, hosts) = self.zones.remove(&zone).expect("a zone's hosts come first");
                    self.zones.extend(domain.map(|domain| (zone, (domain, hosts))));
                }
            }
            other => panic!("{other:?} is no part of a node's state"),
        }
    }
}

fn update<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: Vec<(K, Option<V>)>) {
    for (key, value) in changes {
        map.remove(&key);
        map.extend(value.map(|value| (key, value)));
    }
}
