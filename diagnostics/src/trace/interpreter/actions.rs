//! What tables and actions do within one bridge.

use deuteron_ofcontroller::pipeline::register::{MAC, MAC_FOUND, NETWORK, REASON};
use deuteron_ofcontroller::pipeline::{Punt, Table};
use deuteron_openflow::{Action, Bucket, BundleAlgorithm, Ct, Field, GroupKind, VLAN_PRESENT, Zone, port};
use deuteron_topology::Network;

use super::{Disposition, EventKind, Interpreter, Pass};
use crate::trace::context::{HIDDEN_MAC, OUTSIDE_MAC};
use crate::trace::packet::Packet;

/// Far more than the pipeline needs, and little enough for a thread's stack.
const MAX_NESTING: usize = 128;

impl<'a> Interpreter<'a> {
    pub(super) fn run_table(&mut self, pass: &mut Pass<'a>, table: u8) {
        self.run_table_as(pass, table, None);
    }

    /// With `seen`, the lookup sees that packet in place of the real one.
    fn run_table_as(&mut self, pass: &mut Pass<'a>, table: u8, seen: Option<&Packet>) {
        if self.is_leaving_project(pass, table) {
            return self.end(pass, Disposition::OtherProject);
        }
        let (switch, found) = (pass.switch, pass.switch.look_up(table, seen.unwrap_or(&pass.packet)));
        let (flow, drift) = if self.as_wanted { (found.wanted, None) } else { (found.held, found.drift) };
        self.step(pass, EventKind::Lookup { switch, table, flow, drift });
        let Some(flow) = flow else { return };
        if !(flow.matches.unknown().is_empty() && flow.unknown_instructions.is_empty()) {
            return self.unsupported(pass, flow);
        }
        self.apply_from(pass, &flow.actions, pass.last);
        if let Some(table) = flow.goto {
            self.apply(pass, &[Action::Resubmit(table)]);
        }
    }

    /// Stops a tenant's trace before anything can depend on what another project has at the next hop.
    fn is_leaving_project(&self, Pass { switch, packet, .. }: &Pass, table: u8) -> bool {
        if !switch.is_br_int() || self.context.access.is_operator() {
            false
        } else if table == Table::NeighbourLookup as u8 {
            let network = self.context.by_key::<Network>(packet.bits(NETWORK));
            network.is_none_or(|network| self.context.is_hidden_hop(network, packet.lookup_address()))
        } else {
            table == Table::L2Lookup as u8 && packet.mac(Field::EthDst) == HIDDEN_MAC
        }
    }

    pub(super) fn unsupported(&mut self, pass: &mut Pass<'a>, what: impl std::fmt::Display) {
        let (bridge, node) = (&pass.switch.report.name, self.context.host(pass.switch.node));
        self.end(
            pass,
            Disposition::Unknown(format!("{bridge} on {node} has what a trace cannot follow: {what}")),
        );
    }

    fn apply(&mut self, pass: &mut Pass<'a>, actions: &[Action]) {
        self.apply_from(pass, actions, None);
    }

    /// `lookup` is the index of the event that matched the flow, if these are that flow's own actions.
    fn apply_from(&mut self, pass: &mut Pass<'a>, actions: &[Action], lookup: Option<usize>) {
        if pass.nesting == MAX_NESTING {
            return self.end(pass, Disposition::Loop);
        }
        pass.nesting += 1;
        for action in actions {
            if pass.has_ended || self.is_exhausted() {
                break;
            }
            if let Some(mut copy) = self.copy_for(pass, lookup, action) {
                self.apply(&mut copy, std::slice::from_ref(action));
                continue;
            }
            match action {
                Action::Resubmit(table) => self.run_table(pass, *table),
                Action::Clone(actions) => self.apply(&mut pass.clone(), actions),
                Action::Group(id) => self.group(pass, *id),
                Action::ResubmitCt(table) => self.run_as_opened(pass, *table),
                other => self.act(pass, other),
            }
        }
        pass.nesting -= 1;
    }

    fn act(&mut self, pass: &mut Pass<'a>, action: &Action) {
        let packet = &mut pass.packet;
        match *action {
            Action::Output(port::CONTROLLER) | Action::Controller(_) => self.punt(pass),
            Action::Output(port) | Action::OutputTruncated { port, .. } => self.output(pass, port),
            Action::OutputReg(bits) => {
                let port = port::widen(packet.bits(bits) as u16);
                self.output(pass, port);
            }
            Action::SetField { field, value, mask } => packet.set_masked(field, value, mask),
            Action::Move { src, dst } => packet.set_bits(dst, packet.bits(src)),
            Action::StackPush(bits) => pass.stack.push(packet.bits(bits)),
            Action::StackPop(bits) => pass.stack.pop().into_iter().for_each(|top| packet.set_bits(bits, top)),
            Action::PushVlan(_) => packet.set(Field::VlanTci, VLAN_PRESENT),
            Action::PopVlan => packet.set(Field::VlanTci, 0u8),
            Action::DecTtl if packet.headers().is_none() => {}
            Action::DecTtl => match packet.get(Field::NwTtl) {
                0 | 1 => self.end(pass, Disposition::Loop),
                ttl => packet.set(Field::NwTtl, ttl - 1),
            },
            Action::Ct(ref ct) => self.conntrack(pass, ct),
            Action::CtClear => packet.untrack(),
            // The packet is small, and of equal next hops it takes the first.
            Action::CheckPktLarger { dst, .. } => packet.set_bits(dst, false),
            Action::Multipath(ref choice) => packet.set_bits(choice.dst, 0u8),
            Action::BundleLoad(ref bundle) if bundle.algorithm == BundleAlgorithm::ActiveBackup => {
                let is_live = |&&number: &&u32| pass.switch.port(number).is_some_and(|port| port.is_live);
                packet.set_bits(bundle.dst, *bundle.members.iter().find(is_live).unwrap_or(&port::ANY));
            }
            Action::Exit => pass.has_ended = true,
            Action::Learn(_) | Action::SetQueue(_) | Action::Note(_) => {}
            _ => self.unsupported(pass, action),
        }
    }

    fn run_as_opened(&mut self, pass: &mut Pass<'a>, table: u8) {
        use Field::*;
        let mut seen = pass.packet.clone();
        let addresses = [(CtNwSrc, Ipv4Src), (CtNwDst, Ipv4Dst), (CtIpv6Src, Ipv6Src), (CtIpv6Dst, Ipv6Dst)];
        for (original, own) in addresses.into_iter().chain([(CtTpSrc, TcpSrc), (CtTpDst, TcpDst)]) {
            seen.set(own, pass.packet.get(original));
        }
        self.run_table_as(pass, table, Some(&seen));
    }

    fn group(&mut self, pass: &mut Pass<'a>, id: u32) {
        let switch = pass.switch;
        let Some(group) = switch.groups.iter().find(|group| group.id == id) else {
            return self.unsupported(pass, Action::Group(id));
        };
        let works = |bucket: &&Bucket| {
            (group.kind != GroupKind::Select || bucket.weight > 0)
                && bucket.watch_port.is_none_or(|number| switch.port(number).is_some_and(|port| port.is_live))
        };
        let count = if group.kind == GroupKind::All { usize::MAX } else { 1 };
        for bucket in group.buckets.iter().filter(works).take(count) {
            self.apply(&mut pass.clone(), &bucket.actions);
        }
    }

    /// A copy goes on at the action's table with its connection's state, and the packet itself without.
    fn conntrack(&mut self, pass: &mut Pass<'a>, ct: &Ct) {
        let zone = match ct.zone {
            Zone::Immediate(zone) => zone,
            Zone::Field(bits) => pass.packet.bits(bits) as u16,
        };
        let nat = ct.actions.iter().find_map(|it| if let Action::Nat(nat) = it { Some(nat) } else { None });
        let before = pass.packet.headers();
        if let Some(connection) = self.connections.track((pass.switch.node, zone), &mut pass.packet, nat)
            && ct.commit
        {
            let writes =
                ct.actions.iter().filter(|it| matches!(it, Action::SetField { .. } | Action::Move { .. }));
            writes.for_each(|action| self.act(pass, action));
            self.connections.commit(connection, &pass.packet);
        }
        if let Some(before) = before.filter(|&before| pass.packet.headers() != Some(before)) {
            let is_reply = pass.packet.is_tracked_reply();
            self.step(pass, EventKind::Translated { before, is_reply });
        }
        if let Some(table) = ct.table {
            self.start(pass.switch, pass.packet.clone(), pass.last, table);
        }
        pass.packet.untrack();
    }

    /// The controller holds a packet whose next hop is unknown, and sends it on once that has answered.
    fn punt(&mut self, pass: &mut Pass<'a>) {
        let network = self.context.by_key::<Network>(pass.packet.bits(NETWORK));
        let is = |reason: Punt| pass.switch.is_br_int() && pass.packet.bits(REASON) == reason as u128;
        if is(Punt::Stale) {
            self.connections.flush(pass.switch.node, &pass.packet);
        }
        if [Punt::Dhcp4, Punt::Dhcp6, Punt::RouterSolicitation].into_iter().any(is) {
            return self.emit(pass, Disposition::Dhcp);
        }
        let Some(network) = network.filter(|_| is(Punt::Unresolved)) else {
            return self.emit(pass, Disposition::Controller);
        };
        let next_hop = pass.packet.lookup_address();
        let (port, mac) = match self.context.arp_responder(network, next_hop) {
            Some((port, mac)) => (Some(port), mac),
            None if self.context.may_be_outside(network, next_hop) => (None, OUTSIDE_MAC),
            None => return self.emit(pass, Disposition::Unanswered),
        };
        let mut held = pass.clone();
        self.step(&mut held, EventKind::NeighbourLookup(port));
        held.packet.set_bits(MAC, mac);
        held.packet.set_bits(MAC_FOUND, true);
        held.packet.set(Field::InPort, port::ANY);
        self.start(held.switch, held.packet, held.last, Table::NeighbourRequest.into());
    }
}
