//! Security groups. Every packet is judged by today's rules, on the addresses and ports with
//! which its connection was opened, so taking away a rule cuts exactly what it allowed.
//!
//! A rule that names a group matches one bit, which a lookup in that group's members sets.
//! Flows therefore grow with rules plus members, and no two groups share a flow.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Ct, Field, Match, Zone, ct_state};
use deuteron_topology::{
    AddressGroup, Direction, Family, Node, Port, PortRange, Remote, Scope, SecurityGroup, SecurityRule,
    merge_prefixes,
};
use ipnet::IpNet;

use super::conntrack::{self, ZoneUse};
use super::matching::{
    LATER_FRAGMENT, MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, ROUTER_ADVERTISEMENT,
    ROUTER_SOLICITATION, TCP, UDP, actions, any, at_slot, clear, destination, raise, source, study,
};
use super::register::{
    ALLOWED, EVALUATION, FILTERING, FLOODING, GROUP, INBOUND, INGRESS_RULES, IS_MEMBER, MEMBERS, RULE, SLOT,
    SUBJECT, TRUSTED, TRYING_REMOTES, Tag,
};
use super::switching::LivePort;
use super::userspace::isolated_on;
use super::{Drop, Table, run};
use crate::compiler::{FlowWriter, MatchedBy, Output, Rules, View};

/// ICMPv6 types of multicast listener discovery.
pub const LISTENER_MESSAGES: [u8; 4] = [130, 131, 132, 143];
const SCTP: u8 = 132;

pub fn register(rules: &mut Rules) {
    rules.preload::<SecurityGroup>(MatchedBy::Key);
    rules.preload::<AddressGroup>(MatchedBy::Key);
    rules.each(node);
    rules.each(local_port);
    rules.each(member);
    rules.each(address_group);
    rules.each(group);
    rules.each(rule);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filtering {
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

/// The packets that rules of one kind judge, and the field with the address of their far end.
fn judged(stateful: bool, family: Family, direction: Direction) -> (Match, Field) {
    let is_ingress = direction == Direction::Ingress;
    let packets = any().ip(family).bits(INGRESS_RULES, is_ingress);
    match (stateful, is_ingress) {
        (true, true) => (packets.tracked(0, 0), family.pick(Field::CtNwSrc, Field::CtIpv6Src)),
        (true, false) => (packets.tracked(0, 0), family.pick(Field::CtNwDst, Field::CtIpv6Dst)),
        (false, true) => (packets, source(family)),
        (false, false) => (packets, destination(family)),
    }
}

/// Narrows a flow, and gives it the action that runs a table of rules. Stateful rules see the connection's
/// original header as the packet's own, since only those fields have prefix tries. Without them, a scan
/// would cost a datapath flow for each port or address.
fn trying(stateful: bool, packets: Match, table: Table) -> (Match, Action) {
    if stateful { (packets.tracked(0, 0), Action::ResubmitCt(table.into())) } else { (packets, run(table)) }
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    exemptions(&mut page);
    let judge = || [clear(EVALUATION), run(Table::Groups), run(Table::Verdict)];
    let track = |commit, table: Option<Table>| {
        isolated_on(node, Ct { commit, zone: Zone::Field(SLOT), table: table.map(u8::from), ..Ct::default() })
    };
    for family in Family::BOTH {
        page.flow(
            Table::Filter,
            100,
            Filtering::Stateful.matches().ip(family),
            track(false, Some(Table::Tracked)),
        );
        let by_packet = actions![Action::copy(INBOUND, INGRESS_RULES), judge()];
        page.flow(Table::Filter, 100, Filtering::Stateless.matches().ip(family), by_packet);

        let opening =
            Filtering::Stateful.matches().flagged(ALLOWED).unflagged(FLOODING).tracked(ct_state::NEW, 0);
        page.flow(Table::Verdict, 300, opening.ip(family), actions![track(true, None), run(Table::Pass)]);
        // The far address is read only now, as reading it narrows the datapath's flow to one peer.
        for filtering in [Filtering::Stateful, Filtering::Stateless] {
            for direction in [Direction::Ingress, Direction::Egress] {
                let (packets, far_end) = judged(filtering == Filtering::Stateful, family, direction);
                let again = actions![
                    raise(TRYING_REMOTES),
                    study(family, far_end),
                    run(Table::Groups),
                    run(Table::Verdict)
                ];
                page.flow(
                    Table::Verdict,
                    100,
                    packets.bits(FILTERING, filtering as u8).unflagged(TRYING_REMOTES),
                    again,
                );
            }
        }
    }
    page.flow(Table::Filter, 0, any(), Drop::NotIp.actions());

    for (is_reply, state) in
        [(false, any().tracked(0, ct_state::REPLY)), (true, any().tracked(ct_state::REPLY, 0))]
    {
        for is_inbound in [false, true] {
            let by_connection = actions![Action::load(INGRESS_RULES, is_inbound != is_reply), judge()];
            page.flow(Table::Tracked, 100, state.clone().bits(INBOUND, is_inbound), by_connection);
        }
    }
    page.flow(Table::Tracked, 0, any(), Drop::Invalid.actions());

    page.flow(Table::Rules, 200, any().flagged(ALLOWED), []);
    page.flow(Table::Verdict, 200, any().flagged(ALLOWED), [run(Table::Pass)]);
    page.flow(Table::Verdict, 0, any(), Drop::NoRule.actions());
    page.flow(Table::Pass, 100, any().unflagged(INBOUND), [run(Table::Switch)]);
    page.flow(Table::Pass, 100, any().flagged(INBOUND), [run(Table::Output)]);
    Some(())
}

/// What passes without a rule, because no guest works without it.
fn exemptions(page: &mut FlowWriter) {
    let (inbound, outbound) = (|| any().flagged(INBOUND), || any().unflagged(INBOUND));
    // A router lowers the hop limit, so these come from the same network.
    let on_link = |kind| any().icmp(Family::V6, kind).with(Field::NwTtl, 255u8);
    let discovery =
        [ROUTER_SOLICITATION, ROUTER_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, NEIGHBOUR_ADVERTISEMENT];
    let others = [
        Filtering::Open.matches(),
        inbound().flagged(TRUSTED),
        any().arp(),
        outbound().udp(Family::V4, 68, 67).multicast(),
        outbound().udp(Family::V6, 546, 547).multicast(),
        inbound().udp(Family::V4, 67, 68),
        inbound().udp(Family::V6, 547, 546),
    ];
    let listeners = LISTENER_MESSAGES.map(|kind| any().icmp(Family::V6, kind).multicast());
    for exempt in others.into_iter().chain(discovery.map(on_link)).chain(listeners) {
        page.flow(Table::Filter, 200, exempt, [run(Table::Pass)]);
    }
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let node_binding = port.node_binding().filter(|_| port.security.enabled)?;
    let mut page = out.br_int(Scope::of(node_binding.node));
    conntrack::occupy(&mut page, ZoneUse::Own.zone(node_binding.slot), None, &[]);
    let live = LivePort::of(view, port)?;
    let groups = port.security.groups.iter().filter_map(|&group| view.get(group));
    let (packets, try_rules) =
        trying(live.filtering == Filtering::Stateful, at_slot(live.slot), Table::Rules);
    let try_each: Vec<_> =
        groups.flat_map(|group| [Action::load(GROUP, group.key), try_rules.clone()]).collect();
    page.flow(Table::Groups, 100, packets, try_each);
    Some(())
}

/// The value of [`MEMBERS`] for a remote that is a group.
fn members_number(view: &View, remote: Remote) -> Option<u32> {
    match remote {
        Remote::Anywhere | Remote::Prefix(_) => None,
        Remote::Group(group) => Some(view.get(group)?.key.0),
        Remote::AddressGroup(group) => Some(1 << 20 | view.get(group)?.key.0),
    }
}

fn list_members(view: &View, remote: Remote, prefixes: &[IpNet], out: &mut Output) -> Option<()> {
    let (number, mut page) = (members_number(view, remote)?, out.br_int(remote.members()?));
    for &prefix in prefixes {
        page.flow(Table::Members, 100, any().bits(MEMBERS, number).studying(prefix), [raise(IS_MEMBER)]);
    }
    Some(())
}

fn member(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    // A pair for every address, or a VPN's two halves, would otherwise admit the whole internet.
    let paired = port.security.address_pairs.iter().map(|pair| pair.prefix).filter(|it| it.prefix_len() >= 8);
    // Only one port's are merged, so that a port's change costs no more than its own flows.
    let prefixes = merge_prefixes(port.addresses().map(IpNet::from).chain(paired));
    for &group in &port.security.groups {
        list_members(view, Remote::Group(group), &prefixes, out);
    }
    Some(())
}

fn address_group(view: &View, group: &AddressGroup, out: &mut Output) -> Option<()> {
    list_members(view, Remote::AddressGroup(group.id), &merge_prefixes(group.addresses.iter().copied()), out)
}

/// Looks the far address up once in each group that the rules name.
fn group(view: &View, group: &SecurityGroup, out: &mut Output) -> Option<()> {
    let rules = view.referrers::<SecurityRule>(SecurityRule::of_group(group.id));
    let remotes: BTreeSet<_> = rules.iter().filter_map(|rule| members_number(view, rule.remote)).collect();
    let second_try = any().bits(GROUP, group.key).flagged(TRYING_REMOTES);
    let (packets, try_rules) = trying(group.stateful, second_try, Table::RemoteRules);
    let try_one =
        |&number| [Action::load(MEMBERS, number), clear(IS_MEMBER), run(Table::Members), try_rules.clone()];
    remotes.first()?;
    let try_each: Vec<_> = remotes.iter().flat_map(try_one).collect();
    out.br_int(Scope::of(group.id)).flow(Table::Rules, 100, packets, try_each);
    Some(())
}

fn rule(view: &View, rule: &SecurityRule, out: &mut Output) -> Option<()> {
    let group = view.get(rule.group)?;
    let (packets, far_end) = judged(false, rule.family, rule.direction);
    let packets = packets.bits(GROUP, group.key);
    let (table, packets) = match rule.remote {
        Remote::Anywhere => (Table::Rules, packets.unflagged(TRYING_REMOTES)),
        Remote::Prefix(prefix) => (Table::Rules, packets.unflagged(TRYING_REMOTES).within(far_end, prefix)),
        remote => {
            (Table::RemoteRules, packets.bits(MEMBERS, members_number(view, remote)?).flagged(IS_MEMBER))
        }
    };
    let mut page = out.br_int(Scope::of(group.id));
    let allow = [raise(ALLOWED), Action::load(RULE, Tag::of(rule)), Action::load(SUBJECT, Tag::of(group))];
    for allowed in by_protocol(rule, group.stateful, packets) {
        page.flow(table, 100, allowed, allow.clone());
    }
    Some(())
}

/// Narrows `packets` to the rule's protocol and ports, which may take several matches.
fn by_protocol(rule: &SecurityRule, stateful: bool, packets: Match) -> Vec<Match> {
    let Some(protocol) = rule.protocol.as_ref().map(|protocol| protocol.number).filter(|&number| number != 0)
    else {
        return vec![packets];
    };
    let of_protocol = packets.clone().with(Field::IpProto, protocol);
    // A later fragment shows no ports, and in IPv6 without conntrack no protocol either. The userspace
    // datapath does not even show its connection's. It is of no use unless the first one passed.
    let later = if stateful || rule.family == Family::V4 { of_protocol.clone() } else { packets };
    let mut matches = vec![later.with(Field::IpFrag, LATER_FRAGMENT)];

    if protocol == rule.family.pick(1, 58) {
        let (kind, code) =
            rule.family.pick((Field::Icmpv4Type, Field::Icmpv4Code), (Field::Icmpv6Type, Field::Icmpv6Code));
        let details = [(kind, rule.port_range_min), (code, rule.port_range_max)];
        let stated = details.into_iter().filter_map(|(field, value)| Some((field, value?)));
        matches.push(stated.fold(of_protocol, |message, (field, value)| message.with(field, value)));
    } else if let (Some(first), Some(last)) = (rule.port_range_min, rule.port_range_max) {
        let field = match protocol {
            TCP => Field::TcpDst,
            UDP => Field::UdpDst,
            SCTP => Field::SctpDst,
            _ => return Vec::new(),
        };
        matches.extend(
            PortRange { first, last }
                .masks()
                .map(|(value, mask)| of_protocol.clone().masked(field, value, mask)),
        );
    } else {
        matches.push(of_protocol);
    }
    matches
}
