//! Ports that belong to no guest: those of appliances, and those that flows answer for.

use deuteron_topology::{Appliance, Id, Network, Port, RecordRef};

use super::Context;

impl Context {
    pub fn appliance_of(&self, port: &Port) -> Option<&Appliance> {
        self.model.get(port.attached.get()?)
    }

    pub fn appliance_port<T>(&self, owner: Id<T>) -> Option<&Port> {
        self.model.get(self.model.get(Appliance::id_of(owner))?.port)
    }

    /// The record of a feature whose flows answer for the port.
    pub fn virtual_port_owner(&self, port: &Port) -> Option<RecordRef> {
        self.features.iter().find_map(|feature| feature.virtual_port_owner(&self.model, port))
    }

    /// The record that a port serves, if it is an appliance's or a virtual one.
    pub fn service_owner(&self, port: &Port) -> Option<RecordRef> {
        self.appliance_of(port).map(Appliance::owner_record).or_else(|| self.virtual_port_owner(port))
    }

    /// What a feature calls a network that it made for its own use, and the record that it serves.
    pub fn internal_network(&self, network: Id<Network>) -> Option<(&'static str, RecordRef)> {
        self.features.iter().find_map(|feature| feature.internal_network(self, network))
    }

    /// An appliance's port, a gateway's and an internal network belong to no project, so they are named for what they serve.
    pub(super) fn service_name(&self, record: RecordRef) -> Option<String> {
        let (part, owner) = match record.id::<Port>() {
            Some(port) => {
                let port = self.model.get(port)?;
                match self.appliance_of(port) {
                    Some(appliance) => (appliance.program.name, appliance.owner_record()),
                    None => ("gateway port", port.gateway_of(&self.model)?.id.into()),
                }
            }
            None => self.internal_network(record.id()?)?,
        };
        self.can_read(owner).then(|| format!("the {part} of {}", self.name(owner)))
    }
}
