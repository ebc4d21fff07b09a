//! Every fourth port is a subport, which must change nothing but the tag on its frames.

use deuteron_tests::{Api, Record, json};

use crate::differential::cloud::{Direction, Flow};
use crate::differential::coverage::Case;
use crate::differential::feature::Feature;
use crate::differential::model::{DropReason, Hop, Step, Walk};

const SUBPORT: Step = Step::Feature("subport");

#[derive(Clone, Debug)]
pub struct Trunks;

impl Feature for Trunks {
    fn required_cases(&self) -> Vec<Case> {
        Case::both(SUBPORT).into()
    }

    fn vlan_of(&self, port: usize) -> Option<u16> {
        (port % 4 == 2).then_some(100 + port as u16)
    }

    fn create_parent(&self, api: &Api, port: usize, record: &Record) -> Option<Record> {
        let subport = json!({"port_id": record.id(), "segmentation_type": "vlan", "segmentation_id": self.vlan_of(port)?});
        let network = api.create("network", json!({"provider:network_type": "local"}));
        let parent = api.port(&network, json!({"security_groups": []}));
        api.create("trunk", json!({"port_id": parent.id(), "sub_ports": [subport]}));
        Some(parent)
    }

    fn filter(&self, walk: &mut Walk, port: usize, _: Direction, _: Hop, _: Flow) -> Result<(), DropReason> {
        walk.steps.extend(self.vlan_of(port).map(|_| SUBPORT));
        Ok(())
    }
}
