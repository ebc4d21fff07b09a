//! Finds the first rule of a firewall policy that a connection matches.
//!
//! A lookup costs the switch one probe for each different mask in its table, whoever wrote the rule. So each
//! field has a table of its own, where the longest prefix strikes out the rules that do not cover it. A rule's
//! flows are then a sum and not a product, and no table has more masks than its field has bits.
//!
//! The tables see the connection's original header as the packet's own. Only for those fields does the switch
//! keep prefix tries, by which it caches one flow for a whole stretch of addresses or ports.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Field, Match, Subfield};
use deuteron_topology::features::firewall::{Addresses, FirewallAction, FirewallPolicy, FirewallRule};
use deuteron_topology::{Family, IpProtocol, PortRange, Scope};

use super::layout::{CANDIDATES, FirewallTable, REJECTED};
use crate::compiler::{FlowWriter, MatchedBy, Output, Rules, View};
use crate::pipeline::matching::{
    LATER_FRAGMENT, MatchExt, actions, any, clear, destination, port_fields, set_flag, source,
};
use crate::pipeline::register::{ALLOWED, PART, RULE, Tag};
use crate::pipeline::resubmit;

pub fn register(rules: &mut Rules) {
    rules.preload::<FirewallPolicy>(MatchedBy::Key);
    rules.each(policy);
}

/// Leaves the tag of the rule that decided in [`RULE`], or else zero.
pub fn evaluate(policy: &FirewallPolicy) -> Vec<Action> {
    let find = [Action::load(RULE, Tag::of(policy)), clear(PART), resubmit(FirewallTable::FirewallPart)];
    // What stayed in the registers would tell later passes of the datapath apart.
    actions![find, clear(CANDIDATES), clear(PART)]
}

/// As many of a policy's rules as [`CANDIDATES`] has bits.
struct Part<'a, 'p> {
    flows: &'a mut FlowWriter<'p>,
    packets: Match,
    rules: &'a [&'a FirewallRule],
}

fn policy(view: &View, policy: &FirewallPolicy, out: &mut Output) -> Option<()> {
    let rules = policy.rules.iter().filter_map(|&rule| view.get(rule));
    let rules: Vec<_> = rules.filter(|rule| rule.enabled).collect();
    let (mut flows, parts) = (out.br_int(Scope::of(policy.id)), rules.chunks(CANDIDATES.bits.into()));
    let count = parts.len();
    for (number, rules) in (0u16..).zip(parts) {
        let packets = any().bits(RULE, Tag::of(policy)).bits(PART, number);
        if usize::from(number) + 1 < count {
            let next = [Action::load(PART, number + 1), resubmit(FirewallTable::FirewallPart)];
            flows.flow(FirewallTable::FirewallRules, 1, packets.clone(), next);
        }
        Part { flows: &mut flows, packets, rules }.write();
    }
    Some(())
}

impl Part<'_, '_> {
    fn write(mut self) {
        let lookups = [
            Some(self.by_protocol()),
            self.by_address(FirewallTable::FirewallSource, source, |rule| rule.source),
            self.by_address(FirewallTable::FirewallDestination, destination, |rule| rule.destination),
            self.by_source_port(),
        ];
        let lookups = lookups.into_iter().flatten().map(|table| Action::ResubmitCt(table.into()));
        let all =
            actions![clear(CANDIDATES), Vec::from_iter(lookups), resubmit(FirewallTable::FirewallRules)];
        for family in Family::BOTH {
            self.flows.flow(
                FirewallTable::FirewallPart,
                100,
                self.packets.clone().ip(family).tracked(0, 0),
                all.clone(),
            );
        }
        for (bit, rule) in (0u8..).zip(self.rules) {
            let outcome = match rule.action {
                FirewallAction::Allow => Some(set_flag(ALLOWED)),
                FirewallAction::Deny => None,
                FirewallAction::Reject => Some(set_flag(REJECTED)),
            };
            let is_left = self.packets.clone().flagged(Subfield::bit(CANDIDATES.field, bit));
            let decide = actions![Action::load(RULE, Tag::of(*rule)), outcome];
            self.flows.flow(FirewallTable::FirewallRules, 200 - u16::from(bit), is_left, decide);
        }
    }

    fn bits(&self, holds: impl Fn(&FirewallRule) -> bool) -> u64 {
        self.rules.iter().rev().fold(0, |bits, rule| bits << 1 | u64::from(holds(rule)))
    }

    /// Strikes out every rule but those.
    fn keep(&self, holds: impl Fn(&FirewallRule) -> bool) -> Vec<Action> {
        let mask = self.bits(|rule| !holds(rule)).into();
        actions![(mask != 0).then_some(Action::SetField { field: CANDIDATES.field, value: 0, mask })]
    }

    fn protocols(&self) -> Vec<(Family, IpProtocol)> {
        let mut protocols = Vec::new();
        for named in self.rules.iter().filter_map(|rule| Some((rule.family, rule.protocol?))) {
            if !protocols.contains(&named) {
                protocols.push(named);
            }
        }
        protocols
    }

    /// The values with masks that the ranges of one protocol's rules are made of.
    fn ports(
        &self,
        (family, protocol): (Family, IpProtocol),
        range: impl Fn(&FirewallRule) -> Option<PortRange>,
    ) -> BTreeSet<(u16, u16)> {
        let rules = self.rules.iter().filter(|rule| (rule.family, rule.protocol) == (family, Some(protocol)));
        rules.filter_map(|rule| range(rule)).flat_map(PortRange::masks).collect()
    }

    /// Picks the rules for the family, the protocol and the destination port.
    fn by_protocol(&mut self) -> FirewallTable {
        let mut lookups = Vec::new();
        for family in Family::BOTH {
            let rules = self.bits(|rule| rule.family == family && rule.protocol.is_none());
            lookups.push((10, self.packets.clone().ip(family), rules));
        }
        for (family, protocol) in self.protocols() {
            let packets = || self.packets.clone().protocol(family, protocol);
            let rules =
                self.bits(|rule| rule.family == family && rule.protocol.is_none_or(|it| it == protocol));
            lookups.push((20, packets(), rules & self.bits(|rule| rule.destination_port.is_none())));
            for (value, mask) in self.ports((family, protocol), |rule| rule.destination_port) {
                let covering = self.bits(|rule| covers(rule.destination_port, value, mask));
                let to_ports = packets().masked(port_fields(protocol).1, value, mask);
                lookups.push((100 + mask.count_ones() as u16, to_ports, rules & covering));
            }
            // A later fragment shows no ports, and is of no use unless the first one passed.
            let lenient = self.bits(|rule| {
                rule.action == FirewallAction::Allow || rule.source_port.or(rule.destination_port).is_none()
            });
            lookups.push((200, packets().with(Field::IpFrag, LATER_FRAGMENT), rules & lenient));
        }
        for (priority, packets, rules) in lookups {
            self.flows.flow(
                FirewallTable::FirewallProtocol,
                priority,
                packets,
                [Action::load(CANDIDATES, rules)],
            );
        }
        FirewallTable::FirewallProtocol
    }

    fn by_source_port(&mut self) -> Option<FirewallTable> {
        let table = FirewallTable::FirewallSourcePort;
        self.rules.iter().find(|rule| rule.source_port.is_some())?;
        self.flows.flow(table, 10, self.packets.clone(), self.keep(|rule| rule.source_port.is_none()));
        for (family, protocol) in self.protocols() {
            let packets = self.packets.clone().protocol(family, protocol);
            for (value, mask) in self.ports((family, protocol), |rule| rule.source_port) {
                let from_ports = packets.clone().masked(port_fields(protocol).0, value, mask);
                let keep = self.keep(|rule| covers(rule.source_port, value, mask));
                self.flows.flow(table, 100 + mask.count_ones() as u16, from_ports, keep);
            }
            self.flows.flow(table, 200, packets.with(Field::IpFrag, LATER_FRAGMENT), []);
        }
        Some(table)
    }

    fn by_address(
        &mut self,
        table: FirewallTable,
        field: fn(Family) -> Field,
        end: fn(&FirewallRule) -> Option<Addresses>,
    ) -> Option<FirewallTable> {
        let prefix_of = |rule: &FirewallRule| end(rule).map(|addresses| addresses.prefix().trunc());
        let prefixes: BTreeSet<_> = self.rules.iter().filter_map(|rule| prefix_of(rule)).collect();
        prefixes.first()?;
        self.flows.flow(table, 10, self.packets.clone(), self.keep(|rule| end(rule).is_none()));
        for prefix in prefixes {
            let family = Family::from(prefix);
            let packets = self.packets.clone().ip(family).within(field(family), prefix);
            let keep = self.keep(|rule| prefix_of(rule).is_none_or(|own| own.contains(&prefix)));
            self.flows.flow(table, 100 + u16::from(prefix.prefix_len()), packets, keep);
        }
        Some(table)
    }
}

fn covers(range: Option<PortRange>, value: u16, mask: u16) -> bool {
    range.is_none_or(|range| range.first <= value && value | !mask <= range.last)
}
