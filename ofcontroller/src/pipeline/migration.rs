//! Live migration. The destination holds the port's networks, routers and groups ahead, and
//! reports the guest's first frame, upon which the port moves there.
//!
//! A port works on one node at a time. A node that got copies of its traffic in advance would
//! track one half of each connection, and find the rest invalid.

use deuteron_openflow::{Action, Ct, Field, Zone, ct_state};
use deuteron_topology::{Family, Port, Scope};

use super::matching::{MatchExt, TCP, actions, at_slot, clear, clear_mark, destination, raise, source, swap};
use super::register::{
    ALLOWED, EVALUATION, FLOODING, INBOUND, INGRESS_RULES, NETWORK, REVERSED, SENDER, SLOT,
};
use super::security_groups::Filtering;
use super::switching::{Interface, LivePort};
use super::userspace::isolated;
use super::{Punt, Table, punt, run};
use crate::compiler::{Output, Rules, View};

/// By which QEMU shows physical switches where a guest has resumed.
const RARP: u16 = 0x8035;
const SYN: u16 = 0x02;
const ACK: u16 = 0x10;

pub fn register(rules: &mut Rules) {
    rules.each(awaited);
    rules.each(announcements);
    rules.each(open_connections);
}

fn awaited(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    for node_binding in port.awaited_at() {
        let network = view.get(port.network)?;
        let Some(interface) = Interface::of(view, node_binding.node, port) else { continue };
        punt::allow_port(out, node_binding, port);
        let from_guest = || interface.frames().with(Field::EthSrc, port.mac);
        let enter = actions![
            interface.untagging(),
            clear_mark(),
            Action::load(NETWORK, network.key),
            Action::load(SENDER, node_binding.slot),
        ];
        let mut page = out.br_int(Scope::of(node_binding.node));
        if port.admin_state_up && network.admin_state_up && network.is_provider() {
            let announcing = from_guest().with(Field::EthType, RARP).multicast();
            page.flow(
                Table::Classify,
                110,
                announcing,
                actions![enter.clone(), Punt::Arrived.copy(), run(Table::Transport)],
            );
        }
        page.flow(Table::Classify, 100, from_guest(), actions![enter, Punt::Arrived.actions()]);
    }
    Some(())
}

/// Port security would drop them. They may come after the move, which an activation can bring about early.
fn announcements(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)
        .filter(|live| port.has_moved && port.security.enabled && live.network.is_provider())?;
    let announcing = at_slot(live.slot).with(Field::EthType, RARP).with(Field::EthSrc, port.mac).multicast();
    out.br_int(Scope::of(live.node)).flow(Table::Guard, 100, announcing, [run(Table::Transport)]);
    Some(())
}

/// Conntrack's entries stay behind, so it takes whoever speaks first for the one who opened a
/// connection. If the rules refuse that, the segment is judged as the answer that it may be. It
/// passes uncommitted, and the other side's next segment enters the connection the right way round.
fn open_connections(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port).filter(|_| port.has_moved)?;
    let mut page = out.br_int(Scope::of(live.node));
    for family in Family::BOTH {
        let segments = || {
            Filtering::Stateful
                .matches()
                .bits(SLOT, live.slot)
                .ip(family)
                .with(Field::IpProto, TCP)
                .with(Field::IpFrag, 0u8)
        };
        let turn = || {
            actions![
                Action::CtClear,
                swap(source(family), destination(family)),
                swap(Field::TcpSrc, Field::TcpDst)
            ]
        };
        let unknown = segments().tracked(ct_state::NEW, 0).masked(Field::TcpFlags, ACK, ACK | SYN);
        let look_up = Ct { zone: Zone::Field(SLOT), table: Some(Table::Tracked.into()), ..Ct::default() };
        page.flow(
            Table::Verdict,
            10,
            unknown.unflagged(REVERSED).unflagged(FLOODING),
            actions![raise(REVERSED), turn(), isolated(look_up)],
        );
        for is_inbound in [false, true] {
            let reversed = segments().flagged(REVERSED).tracked(ct_state::NEW, 0).bits(INBOUND, is_inbound);
            let judge = [
                Action::load(INGRESS_RULES, !is_inbound),
                clear(EVALUATION),
                run(Table::Groups),
                run(Table::Verdict),
            ];
            page.flow(Table::Tracked, 200, reversed, judge);
        }
        let allowed = segments().flagged(REVERSED).flagged(ALLOWED);
        page.flow(Table::Verdict, 400, allowed, actions![clear(REVERSED), turn(), run(Table::Pass)]);
    }
    Some(())
}
