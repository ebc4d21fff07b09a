//! How a frame enters br-int, and how it finds the port with its destination MAC.

use deuteron_openflow::{Action, Field};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Mac, Network, Node, Port, Scope};

use super::matching::{MatchExt, actions, any, at_slot, clear_mark, on_network, set_flag};
use super::ports::LivePort;
use super::register::{
    DHCP4_ENABLED, DHCP6_ENABLED, FLOODING, MARKED_KEY, MARKED_ROUTER, NETWORK, READ_TO_DROP, REASON, REMOTE,
    SENDER,
};
use super::{Drop, Layout, Table, resubmit, userspace};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub fn register(rules: &mut Rules, layout: &Layout) {
    let drop_reasons = Vec::from_iter(layout.drop_reasons().map(|reason| reason.number));
    rules.each(move |view, record, out| node(view, record, &drop_reasons, out));
    rules.each(bound_port);
    rules.each(router_port);
    rules.each(local_port);
}

/// Says what happens to the frames for a MAC that is not a guest's, once no hook has taken them.
pub fn deliver_mac(flows: &mut FlowWriter, network: &Network, mac: Mac, actions: Vec<Action>) {
    flows.flow(Table::L2Lookup, 200, on_network(network.key).with(Field::EthDst, mac), actions);
}

/// What follows once the network of a frame from a tunnel or a provider network is known.
pub fn remote_arrival() -> [Action; 5] {
    [
        clear_mark(),
        set_flag(REMOTE),
        resubmit(Table::ArpSnooping),
        resubmit(Table::MacLearning),
        resubmit(Table::L2Lookup),
    ]
}

fn node(view: &View, node: &Node, drop_reasons: &[u8], out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    flows.flow(Table::Classify, 0, any(), Drop::UnknownInterface.actions());
    flows.flow(Table::L2Lookup, 300, any().multicast(), [resubmit(Table::Transport), resubmit(Table::Flood)]);
    flows.flow(Table::L2Lookup, 0, any(), [resubmit(Table::Transport), resubmit(Table::FloodUnknown)]);
    flows.flow(Table::Transport, 200, any().flagged(REMOTE), []);
    for &reason in drop_reasons {
        flows.flow(Table::Drop, 100, any().bits(REASON, reason), userspace::read(node, READ_TO_DROP));
    }

    let patch = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))?;
    flows.flow(Table::Transport, 0, any(), to_bridge(patch, None));
    let from_tunnel = any().with(Field::InPort, patch).unflagged(MARKED_ROUTER);
    flows.flow(
        Table::Classify,
        100,
        from_tunnel,
        actions![Action::copy(MARKED_KEY, NETWORK), remote_arrival()],
    );
    Some(())
}

/// Keeps the port's frames from open ports. A node with none of those treats every remote MAC alike.
fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node()?;
    let network = view.get(port.network)?;
    let to_port = on_network(network.key).with(Field::EthDst, port.mac);
    let mut flows = out.br_int(Network::unknown_unicast(network.id));
    flows.flow(Table::L2Lookup, 100, to_port, [resubmit(Table::Transport)]);
    for mac in port.macs().skip(1) {
        flows.flow(Table::FloodUnknown, 150, on_network(network.key).with(Field::EthDst, mac), []);
    }
    Some(())
}

/// What guests send to a router that is down is no business of open ports.
fn router_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    view.get(port.interface_of()?).filter(|router| !(router.admin_state_up && port.admin_state_up))?;
    let network = view.get(port.network)?;
    let to_port = on_network(network.key).with(Field::EthDst, port.mac);
    out.br_int(Scope::of(network.id)).flow(Table::L2Lookup, 90, to_port, Drop::Unroutable.actions());
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let subnets: Vec<_> = port.fixed_ips.iter().filter_map(|fixed| view.get(fixed.subnet_id)).collect();
    let has_dhcp =
        |family| subnets.iter().any(|subnet| subnet.enable_dhcp && Family::from(subnet.cidr) == family);
    let mut flows = out.br_int(Scope::of(live.node));

    let from_port = || live.interface.frames();
    let enter = actions![
        live.interface.untagging(),
        clear_mark(),
        Action::load(NETWORK, live.network.key),
        live.selection(),
        Action::load(SENDER, live.slot),
        has_dhcp(Family::V4).then(|| set_flag(DHCP4_ENABLED)),
        has_dhcp(Family::V6).then(|| set_flag(DHCP6_ENABLED)),
        resubmit(Table::PortSecurity),
    ];
    if port.security.enabled {
        for mac in port.macs() {
            flows.flow(Table::Classify, 100, from_port().with(Field::EthSrc, mac), enter.clone());
        }
        flows.flow(Table::Classify, 60, from_port(), Drop::ForgedMac.actions());
    } else {
        flows.flow(Table::Classify, 100, from_port(), enter);
    }
    // On a flat network, a tag of the guest's choosing would reach other networks' VLANs.
    flows.flow(Table::Classify, 50, live.interface.any_frames(), Drop::Tagged.actions());

    flows.flow(
        Table::L2Lookup,
        200,
        on_network(live.network.key).with(Field::EthDst, port.mac),
        live.delivery(),
    );
    flows.flow(
        Table::Output,
        100,
        at_slot(live.slot).unflagged(FLOODING),
        [resubmit(Table::CacheMark), live.interface.output()],
    );
    Some(())
}

/// Sends the frame to another bridge, with its network's key in the mark.
pub(super) fn to_bridge(patch: u32, further_mark: Option<Action>) -> Vec<Action> {
    actions![
        resubmit(Table::CacheMark),
        Action::copy(NETWORK, MARKED_KEY),
        further_mark,
        Action::Output(patch),
        clear_mark()
    ]
}
