//! Flat and VLAN networks. A physical bridge is an ordinary learning switch, so that the host
//! can share it, and takes from br-int only the networks that belong on its wire.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Field, port};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Mac, Network, Node, Scope, Segment, service};

use super::PhysicalTable::{Classify, Leave, Tag};
use super::matching::{MatchExt, actions, any, clear_mark};
use super::register::{MARKED_DISTRIBUTED, MARKED_KEY, NETWORK};
use super::switching::remote_arrival;
use super::{Table, run};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(to_wire);
    rules.each_held(from_wire);
}

fn vlan_id(segment: &Segment) -> Option<u16> {
    if let Segment::Vlan { id, .. } = *segment { Some(id) } else { None }
}

/// br-int adds the tag, since a physical bridge that has yet to be programmed passes every frame as it is.
pub fn tagged(segment: &Segment, send: Vec<Action>) -> Vec<Action> {
    match vlan_id(segment) {
        Some(id) => vec![Action::Clone(actions![Action::PushVlan(0x8100), Action::set_vlan(id), send])],
        None => send,
    }
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    // Every node routes with the same MACs, which would make the physical switch flap.
    let own_mac = Mac::from_number(u128::from(service::MAC) | u128::from(node.key));
    let normal = || Action::Output(port::NORMAL);
    for physnet in node.facts.bridge_mappings.keys() {
        let bridge = Bridge::Physical(physnet.clone());
        let patch = view.bridge_port(node.id, &bridge, &Attachment::Patch(Bridge::Integration));
        let mut page = out.writer(Scope::of(node.id), bridge);
        page.flow(Classify, 0, any(), [normal()]);
        if let Some(patch) = patch {
            page.flow(Classify, 100, any().with(Field::InPort, patch), [run(Tag)]);
        }
        page.flow(
            Leave,
            100,
            any().flagged(MARKED_DISTRIBUTED),
            [Action::set(Field::EthSrc, own_mac), clear_mark(), normal()],
        );
        page.flow(Leave, 0, any(), [clear_mark(), normal()]);
    }
    Some(())
}

fn to_wire(_: &View, network: &Network, out: &mut Output) -> Option<()> {
    let mut seen = BTreeSet::new();
    for segment in network.segments() {
        // No node uses a second segment of one physical network.
        let Some(physnet) = segment.physnet().filter(|&physnet| seen.insert(physnet)) else { continue };
        let marked = || any().bits(MARKED_KEY, network.key);
        let frames = vlan_id(segment).map_or_else(|| marked().untagged(), |id| marked().vlan(id));
        let mut page = out.writer(Scope::of(network.id), Bridge::Physical(physnet.to_owned()));
        page.flow(Tag, 100, frames, [run(Leave)]);
    }
    Some(())
}

/// This is on br-int, because a mark set ahead of `NORMAL` would also reach the host.
fn from_wire(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let segment = network.segment_on(&node.facts)?;
    let bridge = Bridge::Physical(segment.physnet()?.to_owned());
    let from_patch = any()
        .with(Field::InPort, view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(bridge))?);
    let (arriving, untag) = match vlan_id(segment) {
        Some(id) => (from_patch.vlan(id), Some(Action::PopVlan)),
        None => (from_patch.untagged(), None),
    };
    let enter = actions![untag, Action::load(NETWORK, network.key), remote_arrival()];
    out.br_int(Scope::of(node.id)).flow(Table::Classify, 100, arriving, enter);
    Some(())
}
