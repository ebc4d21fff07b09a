//! Trunks: ports that share their parent's interface, each under a VLAN tag of its own.

use serde::{Deserialize, Serialize};

use crate::{Feature, Id, Kind, Meta, Port, Record, RecordRef, standard_record};

pub(super) struct Trunks;

impl Feature for Trunks {
    fn kinds(&self) -> &[Kind] {
        &[Trunk::KIND]
    }
}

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
    const MAKES_PARENT_PORT: bool = true;

    fn references(&self) -> Vec<RecordRef> {
        vec![self.port.into()]
    }
}
