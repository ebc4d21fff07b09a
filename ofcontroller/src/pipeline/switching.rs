//! How a frame enters br-int, and how it finds the port with its destination MAC.

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Attachment, Bridge, Id, Network, Node, Port, Scope};

use super::layout::run;
use super::matching::{MatchExt, actions, any, at_slot, on_network};
use super::register::{LEASES_IPV4, MARKED_KEY, NETWORK, REASON, REMOTE, SENDER, SLOT};
use super::{Drop, Table, transport_bridge};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(bound_port);
    rules.each(local_port);
    rules.each_held(transport);
}

/// A port that may send and receive: bound, plugged, and up, on a network that is up.
pub struct LivePort<'a> {
    pub node: Id<Node>,
    pub slot: u16,
    pub ofport: u32,
    pub network: &'a Network,
}

impl<'a> LivePort<'a> {
    pub fn of(view: &View<'a>, port: &Port) -> Option<Self> {
        let placement = port.binding.placement.filter(|_| port.admin_state_up)?;
        let network = view.get(port.network).filter(|network| network.admin_state_up)?;
        let ofport = view.plug(placement.node, port.id)?;
        Some(Self { node: placement.node, slot: placement.slot, ofport, network })
    }
}

/// A mark that stayed set would reach the host's routing and firewall.
pub fn clear_mark() -> Action {
    Action::set(Field::PktMark, 0u8)
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    page.flow(Table::Classify, 0, any(), Drop::UnknownInterface.actions());
    page.flow(Table::Services, 0, any(), [run(Table::Switch)]);
    page.flow(Table::Switch, 300, any().multicast(), [run(Table::Transport), run(Table::Flood)]);
    page.flow(Table::Switch, 0, any(), [run(Table::Transport), run(Table::FloodUnknown)]);
    page.flow(Table::Transport, 200, any().bits(REMOTE, true), []);
    for &reason in Drop::ALL {
        page.flow(Table::Drop, 100, any().bits(REASON, reason as u8), []);
    }

    let patch = view.link(node.id, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))?;
    let arrive =
        [Action::copy(MARKED_KEY, NETWORK), clear_mark(), Action::load(REMOTE, true), run(Table::Switch)];
    page.flow(Table::Classify, 100, any().with(Field::InPort, patch), arrive);
    Some(())
}

/// Every node of the network knows the MAC, so that frames for it are not flooded.
fn bound_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    port.node()?;
    let network = view.get(port.network)?;
    let to_port = on_network(network.key).with(Field::EthDst, port.mac);
    out.br_int(Scope::of(network.id)).flow(Table::Switch, 100, to_port, [run(Table::Transport)]);
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let LivePort { node, slot, ofport, network } = LivePort::of(view, port)?;
    let mut subnets = port.fixed_ips.iter().filter_map(|fixed| view.get(fixed.subnet_id));
    let leases_ipv4 = subnets.any(|subnet| subnet.enable_dhcp && subnet.cidr.addr().is_ipv4());
    let mut page = out.br_int(Scope::of(node));

    let from_port = || any().with(Field::InPort, ofport);
    let enter = actions![
        clear_mark(),
        Action::load(NETWORK, network.key),
        Action::load(SLOT, slot),
        Action::load(SENDER, slot),
        leases_ipv4.then(|| Action::load(LEASES_IPV4, true)),
        run(Table::Services),
    ];
    page.flow(Table::Classify, 100, from_port().untagged(), enter);
    // On a flat network, a tag of the guest's choosing would reach other networks' VLANs.
    page.flow(Table::Classify, 50, from_port(), Drop::Tagged.actions());

    let to_port = on_network(network.key).with(Field::EthDst, port.mac);
    page.flow(Table::Switch, 200, to_port, [Action::load(SLOT, slot), run(Table::Output)]);
    page.flow(Table::Output, 100, at_slot(slot), [Action::Output(ofport)]);
    Some(())
}

fn transport(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let bridge = transport_bridge(&network.segment)?;
    let patch = view.link(node.id, &Bridge::Integration, &Attachment::Patch(bridge))?;
    let leave = [Action::load(MARKED_KEY, network.key), Action::Output(patch), clear_mark()];
    out.br_int(Scope::of(node.id)).flow(Table::Transport, 100, on_network(network.key), leave);
    Some(())
}
