//! Live migration. The destination holds the port's networks, routers and groups ahead, and
//! reports the guest's first frame, upon which the port moves there.
//!
//! A port works on one node at a time. A node that got copies of its traffic in advance would
//! track one half of each connection, and find the rest invalid.

use deuteron_openflow::{Action, Ct, Field, Zone, ct_state};
use deuteron_topology::{Family, Port, Scope};

use super::matching::{
    MatchExt, TCP, TCP_ACK, TCP_SYN, actions, at_slot, clear, clear_mark, destination, set_flag, source, swap,
};
use super::ports::{Filtering, Interface, LivePort};
use super::register::{
    ACL_FLAGS, ALLOWED, FLOODING, INBOUND, INGRESS_RULES, NETWORK, REVERSED, SENDER, SLOT,
};
use super::userspace::isolated;
use super::{Punt, Table, punt, resubmit};
use crate::compiler::{Output, Rules, View};

/// QEMU sends RARP to show physical switches where a guest has resumed.
const RARP: u16 = 0x8035;

pub fn register(rules: &mut Rules) {
    rules.each(destination_node);
    rules.each(announcements);
    rules.each(open_connections);
}

fn destination_node(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    for binding in port.awaited_at() {
        let network = view.get(port.network)?;
        let Some(interface) = Interface::of(view, binding.node, port) else { continue };
        punt::allow_port(out, binding, port);
        let from_guest = || interface.frames().with(Field::EthSrc, port.mac);
        let enter = actions![
            interface.untagging(),
            clear_mark(),
            Action::load(NETWORK, network.key),
            Action::load(SENDER, binding.slot),
        ];
        let mut flows = out.br_int(Scope::of(binding.node));
        if port.admin_state_up && network.admin_state_up && network.is_provider() {
            let announcing = from_guest().with(Field::EthType, RARP).multicast();
            flows.flow(
                Table::Classify,
                110,
                announcing,
                actions![enter.clone(), Punt::Arrived.copy(), resubmit(Table::Transport)],
            );
        }
        flows.flow(Table::Classify, 100, from_guest(), actions![enter, Punt::Arrived.actions()]);
    }
    Some(())
}

/// Passes a migrated guest's RARP, which port security would drop. It may come after the port has moved, because
/// an activation can move the port early.
fn announcements(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)
        .filter(|live| port.has_moved && port.security.enabled && live.network.is_provider())?;
    let announcing = at_slot(live.slot).with(Field::EthType, RARP).with(Field::EthSrc, port.mac).multicast();
    out.br_int(Scope::of(live.node)).flow(Table::PortSecurity, 100, announcing, [resubmit(Table::Transport)]);
    Some(())
}

/// Conntrack's entries stay on the old node, so the new one takes the first sender for the one who opened a
/// connection. If the rules refuse that, they are tried again with the segment reversed, as the reply that it may
/// be. It passes uncommitted, and the other side's next segment creates the entry in the right direction.
fn open_connections(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port).filter(|_| port.has_moved)?;
    let mut flows = out.br_int(Scope::of(live.node));
    for family in Family::BOTH {
        let segments = || {
            Filtering::Stateful
                .matches()
                .bits(SLOT, live.slot)
                .ip(family)
                .with(Field::IpProto, TCP)
                .with(Field::IpFrag, 0u8)
        };
        let reverse = || {
            actions![
                Action::CtClear,
                swap(source(family), destination(family)),
                swap(Field::TcpSrc, Field::TcpDst)
            ]
        };
        let unknown =
            segments().tracked(ct_state::NEW, 0).masked(Field::TcpFlags, TCP_ACK, TCP_ACK | TCP_SYN);
        let look_up =
            Ct { zone: Zone::Field(SLOT), table: Some(Table::AclConntrack.into()), ..Ct::default() };
        flows.flow(
            Table::AclVerdict,
            10,
            unknown.unflagged(REVERSED).unflagged(FLOODING),
            actions![set_flag(REVERSED), reverse(), isolated(look_up)],
        );
        for is_inbound in [false, true] {
            let reversed = segments().flagged(REVERSED).tracked(ct_state::NEW, 0).bits(INBOUND, is_inbound);
            let evaluate = [
                Action::load(INGRESS_RULES, !is_inbound),
                clear(ACL_FLAGS),
                resubmit(Table::Groups),
                resubmit(Table::AclVerdict),
            ];
            flows.flow(Table::AclConntrack, 200, reversed, evaluate);
        }
        let allowed = segments().flagged(REVERSED).flagged(ALLOWED);
        flows.flow(
            Table::AclVerdict,
            400,
            allowed,
            actions![clear(REVERSED), reverse(), resubmit(Table::AclPass)],
        );
    }
    Some(())
}
