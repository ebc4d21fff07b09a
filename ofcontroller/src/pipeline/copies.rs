//! Sends a copy of a frame, unchanged, to a port that the frame is not addressed to.
//!
//! Each function returns an action for br-int that leaves the original as it was and costs no recirculation.
//! A copy meets no security group and no hook on its way, so it is never copied again.

use deuteron_openflow::{Action, Field};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Id, Key, Network, Node, Port, RESERVED_TUNNEL_IDS, Scope, TunnelType};

use super::matching::{actions, any, clear_in_port, clear_mark};
use super::ports::LivePort;
use super::register::MARKED_RECORD;
use super::tables::{Table, TunnelTable, resubmit};
use super::tunnel_admission::{admit, is_revoked};
use super::tunnels::{Hop, send};
use crate::compiler::{Output, View};

/// A copy that may be too large for its tunnel crosses it with this tag. Linux's VXLAN and Geneve refuse
/// an oversized IP packet that must not be fragmented, but fragment the outer packet of any other frame.
const TRANSIT_VLAN: u16 = 4094;

/// Names a feature's own tunnel port of a type, on br-tun.
pub type OwnTunnel = fn(TunnelType) -> Attachment;

/// Copies a frame on the node `from` to one of br-int's ports that is not a guest's, such as a tunnel port.
pub fn to_switch_port(view: &View, from: Id<Node>, attachment: &Attachment) -> Option<Action> {
    Some(copy(Action::Output(view.bridge_port(from, &Bridge::Integration, attachment)?)))
}

/// Copies a frame of the port `from` to a guest's port on any node, and writes the flows that carry it there.
///
/// Between nodes the copy travels under `key`, as if it were on a network of its own. So the caller's record
/// must claim `key` among the keys of networks, and use it for only this one destination. It leaves by the
/// caller's `own_tunnel` if the node has that port, and otherwise by the tunnel that guests' frames take.
pub fn to_port(
    view: &View,
    out: &mut Output,
    from: &LivePort,
    to: &Port,
    key: Key,
    own_tunnel: OwnTunnel,
) -> Option<Action> {
    if to.node()? == from.node {
        return Some(copy(LivePort::of(view, to)?.interface.output()));
    }
    let (source, destination) = (view.get(from.node)?, view.get(to.node()?)?);
    let to_network = view.get(to.network)?;
    let kind = tunnel_type(source, destination, to_network)?;
    // Each bridge's flows must depend only on that bridge's own ports, so none of these waits for another.
    encapsulate(view, out, source, destination, kind, key, own_tunnel);
    admit(view, source, key.into(), Scope::of(destination.id), out);
    deliver(view, out, to, key);
    let mark = Action::set(Field::PktMark, key);
    let output = Action::Output(patch_to_br_tun(view, from.node)?);
    // A frame that is larger than the MTU of the destination's network is of no use there.
    let fits = has_room_for(from.network, kind) || has_room_for(to_network, kind);
    let tag = (!fits).then(|| [Action::PushVlan(0x8100), Action::set_vlan(TRANSIT_VLAN)]);
    Some(Action::Clone(actions![clear_in_port(), resubmit(Table::CacheMark), tag, mark, output]))
}

/// Prefers a type of the destination's network, whose MTU leaves room for it.
fn tunnel_type(source: &Node, destination: &Node, network: &Network) -> Option<TunnelType> {
    let (ours, theirs) = (&source.facts.tunnel_types, &destination.facts.tunnel_types);
    network.tunnel_types().chain(TunnelType::ALL).find(|kind| ours.contains(kind) && theirs.contains(kind))
}

/// Whether the network's MTU leaves room for the headers of this type of tunnel.
fn has_room_for(network: &Network, kind: TunnelType) -> bool {
    network.tunnel_types().any(|own| own.overhead() >= kind.overhead())
}

fn copy(output: Action) -> Action {
    Action::Clone(vec![clear_in_port(), resubmit(Table::CacheMark), output])
}

fn patch_to_br_tun(view: &View, node: Id<Node>) -> Option<u32> {
    view.bridge_port(node, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))
}

fn encapsulate(
    view: &View,
    out: &mut Output,
    source: &Node,
    destination: &Node,
    kind: TunnelType,
    key: Key,
    own_tunnel: OwnTunnel,
) -> Option<()> {
    let address = destination.facts.local_ip.filter(|_| !is_revoked(view, destination))?;
    let hop = Hop { kind, id: RESERVED_TUNNEL_IDS.start() | key.0, address };
    let actions = match view.bridge_port(source.id, &Bridge::Tunnel, &own_tunnel(kind)) {
        Some(ofport) => hop.through(ofport),
        None => send([hop]),
    };
    out.br_tun(Scope::of(source.id)).flow(TunnelTable::Locate, 100, any().bits(MARKED_RECORD, key), actions);
    Some(())
}

fn deliver(view: &View, out: &mut Output, port: &Port, key: Key) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let arriving = any().with(Field::InPort, patch_to_br_tun(view, live.node)?).bits(MARKED_RECORD, key);
    let output = [clear_mark(), resubmit(Table::CacheMark), live.interface.output()];
    let mut flows = out.br_int(Scope::of(live.node));
    flows.flow(
        Table::Classify,
        201,
        arriving.clone().vlan(TRANSIT_VLAN),
        actions![Action::PopVlan, output.clone()],
    );
    flows.flow(Table::Classify, 200, arriving, output);
    Some(())
}
