//! Random trunks.

use deuteron_topology::features::trunk::Trunk;

use super::super::*;

const TRUNKS: u8 = 2;

pub struct Trunks;

impl Feature for Trunks {
    fn makers(&self) -> &[(u8, Maker)] {
        &[(2 * TRUNKS, Cloud::subport)]
    }
}

impl Cloud {
    fn subport(&mut self, number: u8) -> Option<()> {
        let trunk = number % TRUNKS;
        let mut parent = self.model.get::<Port>(id(1 + trunk))?.clone();
        let network = self.pick(number, &[2, 3, 1])?;
        let mut port = self.port(FIRST_SUBPORT + number, network);
        if number < TRUNKS {
            (port.security.enabled, port.security.groups) = (true, [id(self.below(GROUPS))].into());
        }
        if self.mostly() {
            let vlan = 10 * (1 + u16::from(number)) + u16::from(self.below(2));
            (port.parent_port, port.device_owner) =
                (Some(ParentPort { port: parent.id, vlan }), "trunk:subport".into());
            parent.node().into_iter().for_each(|node| Self::bind(&mut port, FIRST_SUBPORT + number, node));
        }
        let admin_state_up = self.mostly();
        self.put(Trunk { id: id(trunk), meta: Meta::default(), port: parent.id, admin_state_up })?;
        parent.attached.set(Some(id::<Trunk>(trunk)));
        self.put(parent)?;
        self.put(port)
    }
}
