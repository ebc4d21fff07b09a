//! Security groups. Every packet meets the current rules, with the addresses and ports that opened its connection.
//! So removing a rule cuts exactly the connections that it allowed.
//!
//! A rule that names a remote group matches one bit, which a lookup in that group's members sets. Flows therefore
//! grow with rules plus members, and no two groups share a flow.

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
    ROUTER_SOLICITATION, TCP, UDP, actions, any, at_slot, clear, destination, load_address_from, set_flag,
    source,
};
use super::ports::{Filtering, LivePort};
use super::register::{
    ACL_FLAGS, ALLOWED, FILTERING, FLOODING, GROUP, INBOUND, INGRESS_RULES, IS_MEMBER, MEMBERS, RULE, SLOT,
    SUBJECT, TRUSTED, TRYING_REMOTES, Tag,
};
use super::userspace::isolated_on;
use super::{Drop, Table, resubmit};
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

/// The packets that rules of one kind apply to, and the field with their remote address.
fn subject_to(stateful: bool, family: Family, direction: Direction) -> (Match, Field) {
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
    if stateful {
        (packets.tracked(0, 0), Action::ResubmitCt(table.into()))
    } else {
        (packets, resubmit(table))
    }
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    exemptions(&mut flows);
    let evaluate = || [clear(ACL_FLAGS), resubmit(Table::Groups), resubmit(Table::AclVerdict)];
    let track = |commit, table: Option<Table>| {
        isolated_on(node, Ct { commit, zone: Zone::Field(SLOT), table: table.map(u8::from), ..Ct::default() })
    };
    for family in Family::BOTH {
        flows.flow(
            Table::Acl,
            100,
            Filtering::Stateful.matches().ip(family),
            track(false, Some(Table::AclConntrack)),
        );
        let by_packet = actions![Action::copy(INBOUND, INGRESS_RULES), evaluate()];
        flows.flow(Table::Acl, 100, Filtering::Stateless.matches().ip(family), by_packet);

        let opening =
            Filtering::Stateful.matches().flagged(ALLOWED).unflagged(FLOODING).tracked(ct_state::NEW, 0);
        flows.flow(
            Table::AclVerdict,
            300,
            opening.ip(family),
            actions![track(true, None), resubmit(Table::AclPass)],
        );
        // The far address is read only now, as reading it narrows the datapath's flow to one peer.
        for filtering in [Filtering::Stateful, Filtering::Stateless] {
            for direction in [Direction::Ingress, Direction::Egress] {
                let (packets, remote) = subject_to(filtering == Filtering::Stateful, family, direction);
                let again = actions![
                    set_flag(TRYING_REMOTES),
                    load_address_from(family, remote),
                    resubmit(Table::Groups),
                    resubmit(Table::AclVerdict)
                ];
                flows.flow(
                    Table::AclVerdict,
                    100,
                    packets.bits(FILTERING, filtering as u8).unflagged(TRYING_REMOTES),
                    again,
                );
            }
        }
    }
    flows.flow(Table::Acl, 0, any(), Drop::NotIp.actions());

    for (is_reply, state) in
        [(false, any().tracked(0, ct_state::REPLY)), (true, any().tracked(ct_state::REPLY, 0))]
    {
        for is_inbound in [false, true] {
            let by_connection = actions![Action::load(INGRESS_RULES, is_inbound != is_reply), evaluate()];
            flows.flow(Table::AclConntrack, 100, state.clone().bits(INBOUND, is_inbound), by_connection);
        }
    }
    flows.flow(Table::AclConntrack, 0, any(), Drop::Invalid.actions());

    flows.flow(Table::Rules, 200, any().flagged(ALLOWED), []);
    flows.flow(Table::AclVerdict, 200, any().flagged(ALLOWED), [resubmit(Table::AclPass)]);
    flows.flow(Table::AclVerdict, 0, any(), Drop::NoRule.actions());
    flows.flow(Table::AclPass, 100, any().unflagged(INBOUND), [resubmit(Table::L2Lookup)]);
    flows.flow(Table::AclPass, 100, any().flagged(INBOUND), [resubmit(Table::Output)]);
    Some(())
}

/// What passes without a rule, because no guest works without it.
fn exemptions(flows: &mut FlowWriter) {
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
        flows.flow(Table::Acl, 200, exempt, [resubmit(Table::AclPass)]);
    }
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let binding = port.node_binding().filter(|_| port.security.enabled)?;
    let mut flows = out.br_int(Scope::of(binding.node));
    conntrack::occupy(&mut flows, ZoneUse::Own.zone(binding.slot), None, &[]);
    let live = LivePort::of(view, port)?;
    let groups = port.security.groups.iter().filter_map(|&group| view.get(group));
    let (packets, try_rules) =
        trying(live.filtering == Filtering::Stateful, at_slot(live.slot), Table::Rules);
    let try_each: Vec<_> =
        groups.flat_map(|group| [Action::load(GROUP, group.key), try_rules.clone()]).collect();
    flows.flow(Table::Groups, 100, packets, try_each);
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
    let (number, mut flows) = (members_number(view, remote)?, out.br_int(remote.members()?));
    for &prefix in prefixes {
        flows.flow(
            Table::Members,
            100,
            any().bits(MEMBERS, number).address_in(prefix),
            [set_flag(IS_MEMBER)],
        );
    }
    Some(())
}

fn member(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    // An address pair for all addresses, or for half of them, would otherwise admit the whole internet.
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
    let try_one = |&number| {
        [Action::load(MEMBERS, number), clear(IS_MEMBER), resubmit(Table::Members), try_rules.clone()]
    };
    remotes.first()?;
    let try_each: Vec<_> = remotes.iter().flat_map(try_one).collect();
    out.br_int(Scope::of(group.id)).flow(Table::Rules, 100, packets, try_each);
    Some(())
}

fn rule(view: &View, rule: &SecurityRule, out: &mut Output) -> Option<()> {
    let group = view.get(rule.group)?;
    let (packets, remote_field) = subject_to(false, rule.family, rule.direction);
    let packets = packets.bits(GROUP, group.key);
    let (table, packets) = match rule.remote {
        Remote::Anywhere => (Table::Rules, packets.unflagged(TRYING_REMOTES)),
        Remote::Prefix(prefix) => {
            (Table::Rules, packets.unflagged(TRYING_REMOTES).within(remote_field, prefix))
        }
        remote => {
            (Table::RemoteRules, packets.bits(MEMBERS, members_number(view, remote)?).flagged(IS_MEMBER))
        }
    };
    let mut flows = out.br_int(Scope::of(group.id));
    let allow = [set_flag(ALLOWED), Action::load(RULE, Tag::of(rule)), Action::load(SUBJECT, Tag::of(group))];
    for allowed in by_protocol(rule, group.stateful, packets) {
        flows.flow(table, 100, allowed, allow.clone());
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
