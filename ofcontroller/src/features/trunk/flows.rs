//! Trunks. A subport is switched like any port, so all that is left is what sharing an interface adds.

use deuteron_openflow::{Field, VLAN_PRESENT};
use deuteron_topology::{Port, Scope};

use super::layout::{DROP_DOUBLE_TAG, DROP_REFLECTION};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::Drop;
use crate::pipeline::matching::at_slot;
use crate::pipeline::ports::LivePort;
use crate::pipeline::register::{SENDER, SLOT};

const TAG_TYPES: [u16; 2] = [0x8100, 0x88a8];

pub fn register(rules: &mut Rules) {
    rules.each(port);
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = port.shares_interface().then(|| LivePort::of(view, port))??;
    let (mut flows, here) = (out.br_int(Scope::of(live.node)), || at_slot(live.slot));
    // The switch would have kept a port's own frames from it, by the interface that they came from.
    DROP_REFLECTION.divert(
        &mut flows,
        live.interface.any_frames().bits(SENDER, live.slot).bits(SLOT, live.slot),
        [],
    );
    // A second tag shows as one, or as the frame's type, by how many the switch is set to read.
    let typed = TAG_TYPES.map(|kind| here().with(Field::EthType, kind));
    for tagged in typed.into_iter().chain([here().masked(Field::VlanTci, VLAN_PRESENT, VLAN_PRESENT)]) {
        DROP_DOUBLE_TAG.divert(&mut flows, tagged, Drop::Tagged.actions());
    }
    Some(())
}
