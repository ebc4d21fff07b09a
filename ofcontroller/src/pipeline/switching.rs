//! How a frame enters br-int, and how it finds the port with its destination MAC.

use deuteron_openflow::{Action, Field, Match};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Id, Network, Node, Port, Scope};

use super::matching::{MatchExt, actions, any, at_slot, clear_mark, forget_in_port, on_network, raise};
use super::register::{
    DISTRIBUTED, FLOODING, INBOUND, LEASES_IPV4, LEASES_IPV6, MARKED_DISTRIBUTED, MARKED_KEY, MARKED_ROUTER,
    NETWORK, READ_TO_DROP, REASON, REMOTE, SENDER, SLOT, STAGE,
};
use super::security_groups::Filtering;
use super::{Drop, Table, run, transport_bridge, userspace};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(bound_port);
    rules.each(router_port);
    rules.each(local_port);
    rules.each_held(transport);
}

/// Where a port's frames enter and leave br-int.
#[derive(Clone, Copy)]
pub struct Interface {
    pub ofport: u32,
    /// A subport's tag.
    vlan: Option<u16>,
    /// Other ports have the same OpenFlow number.
    pub is_shared: bool,
}

impl Interface {
    pub fn of(view: &View, node: Id<Node>, port: &Port) -> Option<Self> {
        let (ofport, vlan) =
            (view.ofport(node, port.interface())?, port.parent_port.map(|parent_port| parent_port.vlan));
        Some(Self { ofport, vlan, is_shared: port.shares_interface() })
    }

    /// With any tag or none.
    pub fn any_frames(self) -> Match {
        any().with(Field::InPort, self.ofport)
    }

    pub fn frames(self) -> Match {
        self.vlan.map_or_else(|| self.any_frames().untagged(), |id| self.any_frames().vlan(id))
    }

    pub fn untagging(self) -> Option<Action> {
        self.vlan.map(|_| Action::PopVlan)
    }

    pub fn output(self) -> Action {
        let (output, tag) =
            (Action::Output(self.ofport), |id| [Action::PushVlan(0x8100), Action::set_vlan(id)]);
        if self.is_shared {
            Action::Clone(actions![forget_in_port(), self.vlan.map(tag), output])
        } else {
            output
        }
    }
}

/// A port that may send and receive: bound, plugged, and up, on a network that is up.
#[derive(Clone, Copy)]
pub struct LivePort<'a> {
    pub node: Id<Node>,
    pub slot: u16,
    pub interface: Interface,
    pub network: &'a Network,
    pub filtering: Filtering,
}

impl<'a> LivePort<'a> {
    pub fn of(view: &View<'a>, port: &Port) -> Option<Self> {
        let node_binding = port.node_binding().filter(|_| port.admin_state_up)?;
        let network = view.get(port.network).filter(|network| network.admin_state_up)?;
        Some(Self {
            node: node_binding.node,
            slot: node_binding.slot,
            interface: Interface::of(view, node_binding.node, port)?,
            network,
            filtering: Filtering::of(view, port),
        })
    }

    /// Hands a frame to the port, if its groups allow.
    pub fn delivery(&self) -> Vec<Action> {
        actions![self.selection(), raise(INBOUND), run(Table::Filter)]
    }

    fn selection(&self) -> [Action; 2] {
        [Action::load(SLOT, self.slot), Action::load(STAGE, self.filtering as u8)]
    }
}

/// Sends an answer back to the port in [`SLOT`], past its filters.
pub fn to_sender() -> [Action; 2] {
    [forget_in_port(), run(Table::Output)]
}

/// What follows once a frame from a tunnel or a wire knows its network.
pub fn remote_arrival() -> [Action; 5] {
    [clear_mark(), raise(REMOTE), run(Table::Overhear), run(Table::Learn), run(Table::Switch)]
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    page.flow(Table::Classify, 0, any(), Drop::UnknownInterface.actions());
    page.flow(Table::Switch, 300, any().multicast(), [run(Table::Transport), run(Table::Flood)]);
    page.flow(Table::Switch, 0, any(), [run(Table::Transport), run(Table::FloodUnknown)]);
    page.flow(Table::Transport, 200, any().flagged(REMOTE), []);
    for &reason in Drop::ALL {
        page.flow(Table::Drop, 100, any().bits(REASON, reason as u8), userspace::read(node, READ_TO_DROP));
    }

    let patch = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(Bridge::Tunnel))?;
    page.flow(Table::Transport, 0, any(), leave(patch, None));
    let from_tunnel = any().with(Field::InPort, patch).unflagged(MARKED_ROUTER);
    page.flow(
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
    let mut page = out.br_int(Network::unknown_unicast(network.id));
    page.flow(Table::Switch, 100, to_port, [run(Table::Transport)]);
    for mac in port.macs().skip(1) {
        page.flow(Table::FloodUnknown, 150, on_network(network.key).with(Field::EthDst, mac), []);
    }
    Some(())
}

/// What guests send to a router that is down is no business of open ports.
fn router_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    view.get(port.interface_of()?).filter(|router| !(router.admin_state_up && port.admin_state_up))?;
    let network = view.get(port.network)?;
    let to_port = on_network(network.key).with(Field::EthDst, port.mac);
    out.br_int(Scope::of(network.id)).flow(Table::Switch, 90, to_port, Drop::Unroutable.actions());
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let subnets: Vec<_> = port.fixed_ips.iter().filter_map(|fixed| view.get(fixed.subnet_id)).collect();
    let leases =
        |family| subnets.iter().any(|subnet| subnet.enable_dhcp && Family::from(subnet.cidr) == family);
    let mut page = out.br_int(Scope::of(live.node));

    let from_port = || live.interface.frames();
    let enter = actions![
        live.interface.untagging(),
        clear_mark(),
        Action::load(NETWORK, live.network.key),
        live.selection(),
        Action::load(SENDER, live.slot),
        leases(Family::V4).then(|| raise(LEASES_IPV4)),
        leases(Family::V6).then(|| raise(LEASES_IPV6)),
        run(Table::Guard),
    ];
    if port.security.enabled {
        for mac in port.macs() {
            page.flow(Table::Classify, 100, from_port().with(Field::EthSrc, mac), enter.clone());
        }
        page.flow(Table::Classify, 60, from_port(), Drop::ForgedMac.actions());
    } else {
        page.flow(Table::Classify, 100, from_port(), enter);
    }
    // On a flat network, a tag of the guest's choosing would reach other networks' VLANs.
    page.flow(Table::Classify, 50, live.interface.any_frames(), Drop::Tagged.actions());

    page.flow(
        Table::Switch,
        200,
        on_network(live.network.key).with(Field::EthDst, port.mac),
        live.delivery(),
    );
    page.flow(
        Table::Output,
        100,
        at_slot(live.slot).unflagged(FLOODING),
        [run(Table::Passing), live.interface.output()],
    );
    Some(())
}

/// All other networks leave by tunnel. So does one whose wire the node lacks, as the node still routes to it.
fn transport(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let segment = network.segment_on(&node.facts)?;
    let bridge = transport_bridge(segment);
    if bridge == Some(Bridge::Tunnel) {
        return None;
    }
    let patch =
        bridge.and_then(|bridge| view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(bridge)));
    let to_wire = patch.map(|patch| leave(patch, Some(Action::copy(DISTRIBUTED, MARKED_DISTRIBUTED))));
    let to_wire = to_wire.map(|actions| super::physical::tagged(segment, actions));
    let mut page = out.br_int(Scope::of(node.id));
    let onward = to_wire.is_some().then(|| run(Table::TunnelPorts));
    page.flow(Table::Transport, 100, on_network(network.key), Vec::from_iter(onward));
    page.flow(Table::Wire, 100, on_network(network.key), to_wire?);
    Some(())
}

fn leave(patch: u32, further_mark: Option<Action>) -> Vec<Action> {
    actions![
        run(Table::Passing),
        Action::copy(NETWORK, MARKED_KEY),
        further_mark,
        Action::Output(patch),
        clear_mark()
    ]
}
