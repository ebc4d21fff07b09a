//! A guest's port as the flows see it: its interface, its slot, and how it filters.

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::{Id, Network, Node, Port, SecurityGroup};

use super::matching::{actions, any, clear_in_port, set_flag};
use super::register::{FILTERING, INBOUND, PORT_FLAGS, SLOT};
use super::{Table, resubmit};
use crate::compiler::View;

/// How a port's packets meet its security groups. It is the value of [`FILTERING`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filtering {
    /// The port has no port security. Such a port is called an open port.
    Open = 1,
    Stateful = 2,
    Stateless = 3,
}

impl Filtering {
    pub fn of(view: &View, port: &Port) -> Self {
        let first_group = port.security.groups.first().and_then(|&group| view.get(group));
        match (port.security.enabled, first_group) {
            (false, _) => Self::Open,
            (true, Some(SecurityGroup { stateful: true, .. })) => Self::Stateful,
            // With no group nothing is allowed, and there is nothing to track.
            (true, _) => Self::Stateless,
        }
    }

    pub fn matches(self) -> Match {
        any().bits(FILTERING, self as u8)
    }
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
            Action::Clone(actions![clear_in_port(), self.vlan.map(tag), output])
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
        let binding = port.node_binding().filter(|_| port.admin_state_up)?;
        let network = view.get(port.network).filter(|network| network.admin_state_up)?;
        Some(Self {
            node: binding.node,
            slot: binding.slot,
            interface: Interface::of(view, binding.node, port)?,
            network,
            filtering: Filtering::of(view, port),
        })
    }

    /// Hands a frame to the port, if its groups allow.
    pub fn delivery(&self) -> Vec<Action> {
        actions![self.selection(), set_flag(INBOUND), resubmit(Table::Acl)]
    }

    /// Loads the port into [`SLOT`].
    pub(super) fn selection(&self) -> [Action; 2] {
        [Action::load(SLOT, self.slot), Action::load(PORT_FLAGS, self.filtering as u8)]
    }
}

/// Sends an answer back to the port in [`SLOT`], past its filters.
pub fn to_sender() -> [Action; 2] {
    [clear_in_port(), resubmit(Table::Output)]
}
