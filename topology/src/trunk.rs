//! Trunks: ports that share their parent's interface, each under a VLAN tag of its own.

use serde::{Deserialize, Serialize};

use crate::{Claim, Id, Meta, Model, Port, Record, RecordRef, Space, standard_record};

/// It is [`Attached`](crate::Attached) to its parent port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trunk {
    pub id: Id<Trunk>,
    pub meta: Meta,
    pub port: Id<Port>,
    /// A trunk that is down carries on, and is locked against changes.
    pub admin_state_up: bool,
}

impl Record for Trunk {
    standard_record!(25, "trunk");

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into()]
    }
}

/// Where a subport meets its guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Carrier {
    pub port: Id<Port>,
    pub vlan: u16,
}

impl Carrier {
    pub fn claim(self) -> Claim {
        Self::vlans(self.port).claim(self.vlan)
    }

    fn vlans(parent: Id<Port>) -> Space {
        Space::within(parent, "VLAN of the trunk")
    }

    /// In the order of their VLANs.
    pub fn subports(model: &Model, parent: Id<Port>) -> impl Iterator<Item = (u16, &Port)> {
        let claimed = model.claimed(Self::vlans(parent));
        claimed.filter_map(|(vlan, port)| Some((vlan as u16, model.get(port.id()?)?)))
    }
}

impl Port {
    /// The port that its interface's `iface-id` names.
    pub fn interface(&self) -> Id<Self> {
        self.carrier.map_or(self.id, |carrier| carrier.port)
    }

    pub fn shares_interface(&self) -> bool {
        self.carrier.is_some() || self.attached.get::<Trunk>().is_some()
    }
}
