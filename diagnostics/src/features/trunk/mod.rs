//! Trunks in exports. A trace needs nothing from them, since every port knows its own parent and VLAN.

use deuteron_topology::ParentPort;
use deuteron_topology::features::trunk::Trunk;

use crate::Feature;
use crate::export::{GraphBuilder, Relation};

pub struct Trunks;

impl Feature for Trunks {
    fn export(&self, builder: &mut GraphBuilder) {
        for trunk in builder.records::<Trunk>() {
            builder.draw(trunk, builder.disabled(trunk, trunk.admin_state_up), &[], String::new());
            builder.link(trunk, "port_id", Relation::Part, trunk.port.uuid(), "");
            let shows_subports = builder.shows(trunk, "sub_ports");
            for (vlan, port) in ParentPort::children(builder.model, trunk.port).filter(|_| shows_subports) {
                builder.join(port.id.uuid(), Relation::Refers, trunk.id.uuid(), format!("VLAN {vlan}"));
            }
        }
    }
}
