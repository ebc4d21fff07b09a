//! Port mirroring: a trace says where each copy goes, and the doctor finds copies that cannot get there.

mod checks;
mod steps;

use deuteron_ofcontroller::features::port_mirroring::layout::MirrorTable;
use deuteron_openflow::Action;

use crate::Feature;
use crate::doctor::{CloudState, Finding};
use crate::trace::{Context, Event, PacketCopy, Recorder};

pub struct PortMirroring;

impl Feature for PortMirroring {
    fn makes_copy(&self, _: &Context, lookup: &Event, _: &Action) -> bool {
        lookup.is_in(MirrorTable::Mirror)
    }

    fn describe_lookup(&self, recorder: &mut Recorder, event: &Event) {
        steps::describe_no_copy(recorder, event);
    }

    fn describe_copy(&self, recorder: &mut Recorder, copy: &PacketCopy) {
        steps::describe_copy(recorder, copy);
    }

    fn check(&self, cloud: &CloudState) -> Vec<Finding> {
        [checks::broken_mirrors, checks::mtu_mismatches].iter().flat_map(|check| check(cloud)).collect()
    }
}
