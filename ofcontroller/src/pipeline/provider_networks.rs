//! Provider networks, flat and VLAN. A physical bridge is an ordinary learning switch, so that the host can share
//! it. It takes from br-int only the networks that belong on its physnet.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Field, port};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Mac, Network, Node, Scope, Segment, service};

use super::matching::{MatchExt, actions, any, clear_mark, on_network};
use super::register::{DISTRIBUTED, MARKED_DISTRIBUTED, MARKED_KEY, NETWORK};
use super::switching::{remote_arrival, to_bridge};
use super::{PhysicalTable, Table, resubmit};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(to_physnet);
    rules.each_held(from_physnet);
    rules.each_held(transport);
}

/// The bridge by which a network leaves a node.
pub fn transport_bridge(segment: &Segment) -> Option<Bridge> {
    match segment {
        Segment::Local => None,
        Segment::Tunnel { .. } => Some(Bridge::Tunnel),
        Segment::Flat { physnet } | Segment::Vlan { physnet, .. } => Some(Bridge::Physical(physnet.clone())),
    }
}

fn vlan_id(segment: &Segment) -> Option<u16> {
    if let Segment::Vlan { id, .. } = *segment { Some(id) } else { None }
}

/// br-int adds the tag, since a physical bridge that has yet to be programmed passes every frame as it is.
fn tagged(segment: &Segment, send: Vec<Action>) -> Vec<Action> {
    match vlan_id(segment) {
        Some(id) => vec![Action::Clone(actions![push_tag(id), send])],
        None => send,
    }
}

fn push_tag(id: u16) -> [Action; 2] {
    [Action::PushVlan(0x8100), Action::set_vlan(id)]
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let normal = || Action::Output(port::NORMAL);
    for physnet in node.facts.bridge_mappings.keys() {
        let bridge = Bridge::Physical(physnet.clone());
        let patch = view.bridge_port(node.id, &bridge, &Attachment::Patch(Bridge::Integration));
        let mut flows = out.writer(Scope::of(node.id), bridge);
        flows.flow(PhysicalTable::Classify, 0, any(), [normal()]);
        if let Some(patch) = patch {
            flows.flow(
                PhysicalTable::Classify,
                100,
                any().with(Field::InPort, patch),
                [resubmit(PhysicalTable::VlanFilter)],
            );
        }
        // Every node routes with the same MACs, which would make the physical switch flap.
        flows.flow(
            PhysicalTable::Output,
            100,
            any().flagged(MARKED_DISTRIBUTED),
            [Action::set(Field::EthSrc, service::node_mac(node)), clear_mark(), normal()],
        );
        flows.flow(PhysicalTable::Output, 0, any(), [clear_mark(), normal()]);
    }
    Some(())
}

fn to_physnet(_: &View, network: &Network, out: &mut Output) -> Option<()> {
    let mut seen = BTreeSet::new();
    for segment in network.segments() {
        // No node uses a second segment of one physical network.
        let Some(physnet) = segment.physnet().filter(|&physnet| seen.insert(physnet)) else { continue };
        let marked = || any().bits(MARKED_KEY, network.key);
        let mut flows = out.writer(Scope::of(network.id), Bridge::Physical(physnet.to_owned()));
        let (id, output) = (vlan_id(segment), || resubmit(PhysicalTable::Output));
        // A VLAN's frames come untagged while br-int still has the flows of a server that leaves the tag to this bridge.
        flows.flow(PhysicalTable::VlanFilter, 100, marked().untagged(), actions![id.map(push_tag), output()]);
        if let Some(id) = id {
            flows.flow(PhysicalTable::VlanFilter, 100, marked().vlan(id), [output()]);
        }
    }
    Some(())
}

/// This is on br-int, because a mark set ahead of `NORMAL` would also reach the host.
fn from_physnet(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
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

/// Sends a provider network's frames to its physical bridge. All other networks leave by tunnel, and so does one
/// whose physnet the node lacks, because the node still routes to it.
fn transport(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let segment = network.segment_on(&node.facts)?;
    let bridge = transport_bridge(segment);
    if bridge == Some(Bridge::Tunnel) {
        return None;
    }
    let patch =
        bridge.and_then(|bridge| view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(bridge)));
    let to_physnet = patch.map(|patch| to_bridge(patch, Some(Action::copy(DISTRIBUTED, MARKED_DISTRIBUTED))));
    let to_physnet = to_physnet.map(|actions| tagged(segment, actions));
    let mut flows = out.br_int(Scope::of(node.id));
    let onward = to_physnet.is_some().then(|| resubmit(Table::TunnelPorts));
    flows.flow(Table::Transport, 100, on_network(network.key), Vec::from_iter(onward));
    flows.flow(Table::ToPhysnet, 100, on_network(network.key), to_physnet?);
    Some(())
}

/// Brings br-int the network's frames for `mac`, even if the physical bridge has last seen that on an uplink.
pub(super) fn bypass_learning(
    view: &View,
    node: &Node,
    network: &Network,
    mac: Mac,
    out: &mut Output,
) -> Option<()> {
    let segment = network.segment_on(&node.facts)?;
    let bridge = Bridge::Physical(segment.physnet()?.to_owned());
    let patch = view.bridge_port(node.id, &bridge, &Attachment::Patch(Bridge::Integration))?;
    let frames = vlan_id(segment).map_or(any().untagged(), |id| any().vlan(id)).with(Field::EthDst, mac);
    out.writer(Scope::of(node.id), bridge).flow(PhysicalTable::Classify, 50, frames, [Action::Output(patch)]);
    Some(())
}
