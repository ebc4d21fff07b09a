//! The names by which a datapath knows the node's guests and gateways.

use std::collections::HashMap;

use deuteron_protocol::{Attachment, Destination, NodeReport, SegmentId};
use deuteron_topology::conntrack::ZoneUse;
use deuteron_topology::{Id, Mac, Port};

use crate::directory::Directory;

/// Each value is the port that a throttle would name.
#[derive(Default)]
pub struct Owners {
    pub by_name: HashMap<String, Id<Port>>,
    pub by_zone: HashMap<u16, Id<Port>>,
    pub by_destination: HashMap<(SegmentId, Mac), Id<Port>>,
    /// The ports that filter a flooded packet without conntrack.
    pub stateless: HashMap<SegmentId, Vec<Id<Port>>>,
    pub all: HashMap<Id<Port>, Owner>,
}

#[derive(Clone, Default)]
pub struct Owner {
    pub project: String,
    pub is_gateway: bool,
}

impl Owners {
    pub fn new(report: &NodeReport, directory: &Directory) -> Self {
        let mut owners = Self::default();
        for interface in report.bridges.iter().flat_map(|bridge| &bridge.ports) {
            if let Attachment::Guest(port) = interface.attachment {
                owners.by_name.insert(interface.name.clone(), port);
            }
        }
        for (slot, port, project) in directory.slot_owners() {
            let is_gateway = directory.gateways.contains_key(&slot);
            owners.all.insert(port, Owner { project: project.into(), is_gateway });
            owners.by_zone.insert(slot, port);
        }
        for (&slot, local_port) in &directory.local_ports {
            let Some(destination) = &local_port.destination else { continue };
            owners.add(slot, local_port.port, destination);
            destination
                .segments
                .iter()
                .for_each(|&it| owners.stateless.entry(it).or_default().push(local_port.port));
        }
        for (&slot, gateway) in &directory.gateways {
            gateway.destination.iter().for_each(|destination| owners.add(slot, gateway.port, destination));
        }
        owners
    }

    /// With no zone of its own ahead of its lookups, those come in the first pass, or in the one after NAT.
    fn add(&mut self, slot: u16, port: Id<Port>, Destination { segments, macs }: &Destination) {
        self.by_zone.extend(ZoneUse::ALL.map(|purpose| (purpose.zone(slot), port)));
        for &segment in segments {
            self.by_destination.extend(macs.iter().map(|&mac| ((segment, mac), port)));
        }
    }

    pub fn of(&self, port: Id<Port>) -> Owner {
        self.all.get(&port).cloned().unwrap_or_default()
    }
}
